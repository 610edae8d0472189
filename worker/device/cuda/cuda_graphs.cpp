#include "worker/device/cuda/cuda_graphs.hpp"

#include <spdlog/spdlog.h>

#include <vector>

namespace tandem::worker {
namespace {

namespace cuda = kernels::cuda;

/// A graph's own memory is counted as this many nodes more.
constexpr std::size_t kOverheadNodes = 8;
/// The driver takes memory in pieces of this size, so a graph's cost shows only over several of them.
constexpr std::size_t kDriverPieceBytes = std::size_t{2} << 20U;
constexpr std::size_t kMeasuredBytes = 8 * kDriverPieceBytes;
constexpr std::size_t kMostMeasuredCopies = 32;

}  // namespace

void CudaGraphs::replay(std::uint64_t key, const std::function<void()>& work) {
  const Recording* recording = cache_.find(key);
  if (recording == nullptr) recording = record(key, work);
  if (recording == nullptr) {
    if (!std::exchange(has_warned_, true)) {
      spdlog::warn("The GPU has no memory left for a CUDA graph, so rounds are slower; stop other programs on it");
    }
    clear();
    return work();
  }
  cuda::check(cudaGraphLaunch(recording->executable.get(), stream_));
  traffic_.sent_bytes += recording->sent_bytes;
}

void CudaGraphs::clear() {
  cuda::check(cudaStreamSynchronize(stream_));
  cache_.clear();
}

std::size_t CudaGraphs::measure(const std::function<std::size_t()>& used_bytes) {
  if (largest_ == nullptr) return 0;
  const std::size_t before = used_bytes();
  std::vector<Executable> copies;
  std::size_t grown = 0;
  while (grown < kMeasuredBytes && copies.size() < kMostMeasuredCopies) {
    copies.push_back(instantiate(largest_));
    cuda::check(cudaStreamSynchronize(stream_));
    grown = std::max(used_bytes(), before) - before;
  }
  return (grown + kDriverPieceBytes) / copies.size();
}

void CudaGraphs::limit(std::size_t bytes, std::size_t largest_graph_bytes) {
  if (largest_graph_bytes > 0) cache_.limit(bytes * largest_nodes_ / largest_graph_bytes);
}

CudaGraphs::Definition CudaGraphs::capture(const std::function<void()>& work) const {
  // In the global mode, calls from NCCL's own threads would void the capture.
  cuda::check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal));
  std::exception_ptr failure;
  try {
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  cudaGraph_t captured = nullptr;
  const cudaError_t status = cudaStreamEndCapture(stream_, &captured);
  Definition definition(captured, cudaGraphDestroy);
  if (failure) std::rethrow_exception(failure);
  cuda::check(status);
  return definition;
}

CudaGraphs::Executable CudaGraphs::instantiate(const Definition& definition) const {
  cudaGraphExec_t handle = nullptr;
  cudaError_t status = cudaGraphInstantiate(&handle, definition.get(), 0);
  Executable executable(handle, cudaGraphExecDestroy);
  if (status == cudaSuccess) status = cudaGraphUpload(handle, stream_);  // Else the first launch would take memory.
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    executable.reset();
  } else {
    cuda::check(status);
  }
  return executable;
}

CudaGraphs::Recording* CudaGraphs::record(std::uint64_t key, const std::function<void()>& work) {
  const std::uint64_t sent_before = traffic_.sent_bytes;
  Definition definition = capture(work);
  const std::uint64_t sent_bytes = std::exchange(traffic_.sent_bytes, sent_before) - sent_before;
  std::size_t nodes = 0;
  cuda::check(cudaGraphGetNodes(definition.get(), nullptr, &nodes));
  nodes += kOverheadNodes;

  if (!cache_.has_room(nodes)) cuda::check(cudaStreamSynchronize(stream_));  // A running graph keeps its memory.
  cache_.make_room(nodes);
  Executable executable = instantiate(definition);
  if (nodes > largest_nodes_) {
    largest_ = std::move(definition);
    largest_nodes_ = nodes;
  }
  return executable ? &cache_.add(key, nodes, {std::move(executable), sent_bytes}) : nullptr;
}

}  // namespace tandem::worker
