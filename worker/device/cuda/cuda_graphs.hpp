// Records a stream's work as CUDA graphs, and replays it, within a limit on their memory.
#pragma once

#include <functional>
#include <memory>

#include "kernels/cuda/runtime.hpp"
#include "worker/device/device.hpp"
#include "worker/device/graph_cache.hpp"

namespace tandem::worker {

class CudaGraphs {
 public:
  /// A replay counts in `traffic` what its recording did.
  CudaGraphs(cudaStream_t stream, Traffic& traffic) : stream_(stream), traffic_(traffic) {}

  /// As Device::replay(). Where the driver has no memory for a graph, the work runs without one.
  void replay(std::uint64_t key, const std::function<void()>& work);
  void clear();
  [[nodiscard]] GraphUse use() const { return {cache_.size(), cache_.evictions()}; }

  /// The bytes that the largest graph so far takes, or 0 if there is none. `used_bytes` reads the device's memory.
  /// Ranks that call it together, with a `used_bytes` that gives all the same figure, get the same result.
  std::size_t measure(const std::function<std::size_t()>& used_bytes);
  /// Keeps graphs within `bytes`, given what measure() found.
  void limit(std::size_t bytes, std::size_t largest_graph_bytes);

 private:
  using Definition = std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)>;
  using Executable = std::unique_ptr<CUgraphExec_st, decltype(&cudaGraphExecDestroy)>;

  struct Recording {
    Executable executable;
    std::uint64_t sent_bytes = 0;  ///< To the other ranks, by each launch.
  };

  /// Captures what `work` queues, without running it.
  [[nodiscard]] Definition capture(const std::function<void()>& work) const;
  /// These two return null if there is no memory.
  [[nodiscard]] Executable instantiate(const Definition& definition) const;
  Recording* record(std::uint64_t key, const std::function<void()>& work);

  cudaStream_t stream_;
  Traffic& traffic_;
  GraphCache<Recording> cache_;
  Definition largest_{nullptr, cudaGraphDestroy};
  std::size_t largest_nodes_ = 0;
  bool has_warned_ = false;
};

}  // namespace tandem::worker
