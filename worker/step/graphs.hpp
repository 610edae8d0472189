#pragma once

#include <cstdint>
#include <functional>

#include "worker/device/device.hpp"

namespace tandem::worker {

/// All that a round's graphs depend on.
struct RoundShape {
  int sequences = 0;
  int width = 0;   ///< The rows of each sequence, padding included.
  int drafts = 0;  ///< The most that a sequence wants of the drafter.
  bool needs_cutoffs = false;
};

enum class GraphOwner : std::uint8_t { kModel, kDrafter };

/// Runs work through the device's recorded graphs, or directly under --no-cuda-graph.
class Graphs {
 public:
  Graphs(Device& device, bool enabled) : device_(device), enabled_(enabled) {}

  /// `work` must queue the same ops whenever its owner gives the same shape.
  void run(GraphOwner owner, const RoundShape& shape, const std::function<void()>& work) const {
    std::uint64_t key = static_cast<std::uint64_t>(owner);
    for (const int part : {shape.sequences, shape.width, shape.drafts, int{shape.needs_cutoffs}})
      key = key << 8U | part;
    enabled_ ? device_.replay(key, work) : work();
  }

 private:
  Device& device_;
  bool enabled_;
};

}  // namespace tandem::worker
