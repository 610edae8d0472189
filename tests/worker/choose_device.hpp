// For the programs that the Python tests start once for each rank.
#pragma once

#include <cstdlib>
#include <string>
#include <vector>

#include "kernels/cuda/devices.hpp"
#include "worker/device/device.hpp"

namespace tandem::worker {

/// From words 2 to 5 of the command line: "cpu" or the GPU's kernels, the rank, the ranks, and their shared file.
/// Without the GPU that they ask for, the program ends as a skipped test does.
inline DeviceOptions choose_device(const std::vector<std::string>& words) {
  constexpr int kSkipped = 77;
  DeviceOptions options{.rank = std::stoi(words[3]),
                        .ranks = std::stoi(words[4]),
                        .backend = words[2] == "cpu" ? "cpu" : "cuda",
                        .kernels = words[2],
                        .shared_fd = std::stoi(words[5])};
  if (options.backend == "cpu") return options;
  std::vector<kernels::cuda::DeviceInfo> cards;
#ifdef TANDEM_CUDA
  cards = kernels::cuda::list_devices().usable;
#endif
  if (cards.empty()) std::_Exit(kSkipped);
  options.device = cards[options.rank % cards.size()].index;
  return options;
}

}  // namespace tandem::worker
