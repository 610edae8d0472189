#include "common/background_writer.hpp"

#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

namespace tandem {

struct BackgroundWriter::Queue {
  struct Line {
    std::string text;
    std::size_t dropped_before;
  };

  void write_all(const Write& write) {
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [this] { return closed || !lines.empty(); });
      if (lines.empty()) return;
      const Line& line = lines.front();  // It stays in the queue, so that a flush waits for it.
      lock.unlock();
      write(line.text, line.dropped_before);
      lock.lock();
      bytes -= line.text.size();
      lines.pop_front();
      if (lines.empty()) changed.notify_all();
    }
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<Line> lines;
  std::size_t bytes = 0;
  std::size_t max_bytes = 0;
  std::size_t dropped = 0;
  bool closed = false;
};

BackgroundWriter::BackgroundWriter(Write write, std::size_t max_bytes) : queue_(std::make_shared<Queue>()) {
  queue_->max_bytes = max_bytes;
  std::thread([queue = queue_, write = std::move(write)] { queue->write_all(write); }).detach();
}

BackgroundWriter::~BackgroundWriter() {
  flush();
  const std::scoped_lock lock(queue_->mutex);
  queue_->closed = true;
  queue_->changed.notify_all();
}

void BackgroundWriter::add(std::string line) {
  const std::scoped_lock lock(queue_->mutex);
  if (queue_->bytes > queue_->max_bytes) {
    ++queue_->dropped;
    return;
  }
  const std::size_t bytes = line.size();
  queue_->lines.push_back({std::move(line), std::exchange(queue_->dropped, 0)});
  queue_->bytes += bytes;
  queue_->changed.notify_all();
}

void BackgroundWriter::flush() {
  std::unique_lock lock(queue_->mutex);
  queue_->changed.wait_for(lock, std::chrono::seconds(2), [this] { return queue_->lines.empty(); });
}

}  // namespace tandem
