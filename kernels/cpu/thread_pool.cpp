#include "kernels/cpu/thread_pool.hpp"

namespace tandem::kernels::cpu {

ThreadPool::ThreadPool(int threads) {
  for (int i = 1; i < threads; ++i) helpers_.emplace_back([this] { help(); });
}

ThreadPool::~ThreadPool() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  work_posted_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

void ThreadPool::run(int count, const Task& task) {
  if (count <= 1 || helpers_.empty()) {
    for (int index = 0; index < count; ++index) task(index, callers_scratch_);
    return;
  }
  std::unique_lock lock(mutex_);
  task_ = &task;
  count_ = count;
  next_index_ = 0;
  lock.unlock();
  for (int woken = 1; woken < count && woken < threads(); ++woken) work_posted_.notify_one();
  take_indices(task, callers_scratch_);

  // A helper that has not woken up by now is not waited for.
  lock.lock();
  task_ = nullptr;
  helpers_left_.wait(lock, [this] { return busy_helpers_ == 0; });
}

void ThreadPool::take_indices(const Task& task, Scratch& scratch) {
  for (int index = next_index_++; index < count_; index = next_index_++) task(index, scratch);
}

void ThreadPool::help() {
  Scratch scratch;
  std::unique_lock lock(mutex_);
  while (true) {
    work_posted_.wait(lock, [this] { return stopping_ || (task_ != nullptr && next_index_ < count_); });
    if (stopping_) return;
    const Task& task = *task_;
    ++busy_helpers_;
    lock.unlock();
    take_indices(task, scratch);
    lock.lock();
    if (--busy_helpers_ == 0) helpers_left_.notify_one();
  }
}

}  // namespace tandem::kernels::cpu
