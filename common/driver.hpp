// What depends on the version of NVIDIA's driver, such as "570.86.15".
#pragma once

#include <cstdlib>
#include <string>

namespace tandem {

inline constexpr int kFirstDriverForCuda12 = 525;
/// Earlier drivers keep 64 KiB of the GPU's memory for each node of a CUDA graph, or about 35 MiB for a round.
inline constexpr int kFirstDriverWithSmallGraphs = 550;
inline constexpr int kLastDriverForVolta = 580;

/// The number before the first dot, or 0 if there is none.
inline int driver_branch(const std::string& version) { return std::atoi(version.c_str()); }

inline bool has_large_graphs(const std::string& version) {
  return driver_branch(version) > 0 && driver_branch(version) < kFirstDriverWithSmallGraphs;
}

}  // namespace tandem
