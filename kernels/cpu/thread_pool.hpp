// The threads of the CPU backend, each with memory of its own.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <functional>
#include <mutex>
#include <new>
#include <thread>
#include <type_traits>
#include <vector>

#include "common/limits.hpp"

namespace tandem::kernels::cpu {

/// Temporary memory that grows to the largest request. Each request ends the use of the one before.
class Scratch {
 public:
  template <typename T>
  T* take(std::size_t count = 1) {
    static_assert(std::is_trivial_v<T>);
    const std::size_t lines = ceil_div(count * sizeof(T), sizeof(CacheLine));
    if (lines > lines_.size()) lines_ = std::vector<CacheLine>(lines);
    return new (lines_.data()) T[count];
  }

 private:
  struct alignas(64) CacheLine {
    std::byte bytes[64];
  };

  std::vector<CacheLine> lines_;
};

/// Runs loops on the calling thread and on `threads - 1` others, which sleep in between.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool();

  /// Calls `task(index, scratch)` for each index below `count`, in any order, and returns when all calls have.
  template <typename Function>
  void for_each(int count, const Function& task) {
    run(count, std::cref(task));
  }

  /// Calls `task(row)` for each row, in bunches that are worth waking a thread for.
  template <typename Function>
  void for_each_row(int rows, const Function& task) {
    constexpr int kBunch = 32;
    for_each(ceil_div(rows, kBunch), [&](int bunch, Scratch&) {
      for (int row = bunch * kBunch; row < rows && row < (bunch + 1) * kBunch; ++row) task(row);
    });
  }

  [[nodiscard]] int threads() const { return static_cast<int>(helpers_.size()) + 1; }

 private:
  using Task = std::function<void(int, Scratch&)>;

  void run(int count, const Task& task);
  void take_indices(const Task& task, Scratch& scratch);
  void help();

  std::mutex mutex_;
  std::condition_variable work_posted_;
  std::condition_variable helpers_left_;
  const Task* task_ = nullptr;  ///< Not null while helpers may join.
  int count_ = 0;
  std::atomic<int> next_index_ = 0;
  int busy_helpers_ = 0;
  bool stopping_ = false;
  Scratch callers_scratch_;
  std::vector<std::thread> helpers_;
};

}  // namespace tandem::kernels::cpu
