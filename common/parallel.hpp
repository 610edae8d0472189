#pragma once

#include <algorithm>
#include <cstddef>
#include <thread>
#include <vector>

namespace tandem {

/// Cuts 0 to `count` into at most `most_threads` ranges, and calls `work(begin, end)` for each on its own thread.
/// Returns when all are done. `work` must not throw.
template <typename Work>
void for_each_range(std::size_t count, std::size_t most_threads, const Work& work) {
  const std::size_t cores = std::max(std::thread::hardware_concurrency(), 1U);
  const std::size_t parts = std::min({count, most_threads, cores});
  std::vector<std::jthread> threads;
  threads.reserve(parts);
  for (std::size_t part = 0; part < parts; ++part) {
    threads.emplace_back([&, part] { work(count * part / parts, count * (part + 1) / parts); });
  }
}

}  // namespace tandem
