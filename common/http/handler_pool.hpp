#pragma once

#include <atomic>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <chrono>
#include <cstddef>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "common/os/heap.hpp"

namespace tandem::http {

/// Adds a thread whenever all are busy, so that a slow handler holds up no other. One thread at a time may call it.
class HandlerPool {
 public:
  void start(std::size_t max_threads) {
    max_threads_ = max_threads;
    add_thread();
  }

  void post(auto handler) {
    try {
      if (unfinished_ >= threads_.size() && threads_.size() < max_threads_) add_thread();
    } catch (const std::system_error&) {
      // The system has no thread to spare, so the handler waits for one of those that exist.
    }
    ++unfinished_;
    boost::asio::post(queue_, [this, handler = std::move(handler)]() mutable {
      const auto start = std::chrono::steady_clock::now();
      handler();
      if (std::chrono::steady_clock::now() - start > kCostlyHandler) trim_heap();
      --unfinished_;
    });
  }

  /// Waits for every handler that was posted.
  void join() {
    work_.reset();
    for (std::thread& thread : threads_) thread.join();
  }

 private:
  static constexpr std::chrono::milliseconds kCostlyHandler{20};

  void add_thread() {
    threads_.emplace_back([this] { queue_.run(); });
  }

  boost::asio::io_context queue_;
  boost::asio::executor_work_guard<boost::asio::io_context::executor_type> work_{queue_.get_executor()};
  std::vector<std::thread> threads_;
  std::size_t max_threads_ = 1;
  std::atomic<std::size_t> unfinished_ = 0;
};

}  // namespace tandem::http
