#include "kernels/bench/card.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "common/error.hpp"

namespace tandem::kernels::bench {
namespace {

using cuda::check;
using Graph = std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)>;
using RunnableGraph = std::unique_ptr<CUgraphExec_st, decltype(&cudaGraphExecDestroy)>;

constexpr int kL2Multiple = 4;
constexpr int kMostCopies = 256;
constexpr int kReplays = 5;
/// A graph this long hides the cost of its launch.
constexpr double kShortestGraphMicroseconds = 2'000;
/// An op this long is not bound by reading data that fits in L2, so it need not visit all its copies.
constexpr double kLongOpMicroseconds = 500;

struct TimedEvent : cuda::Event {
  TimedEvent() : Event(cudaEventDefault) {}
};

/// Of kRuns runs after one to warm up. All are queued before the wait, so the card never waits for the host.
template <int kRuns>
double median_microseconds(cudaStream_t stream, const std::function<void()>& run) {
  std::array<TimedEvent, kRuns + 1> ends;
  for (TimedEvent& end : ends) {
    run();
    end.record(stream);
  }
  ends.back().wait();
  std::array<float, kRuns> milliseconds{};
  for (int i = 0; i < kRuns; ++i) check(cudaEventElapsedTime(&milliseconds[i], ends[i].handle(), ends[i + 1].handle()));
  std::ranges::sort(milliseconds);
  return 1e3 * milliseconds[kRuns / 2];
}

RunnableGraph record(cudaStream_t stream, const std::function<void()>& work) {
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
  work();
  cudaGraph_t captured = nullptr;
  check(cudaStreamEndCapture(stream, &captured));
  const Graph graph(captured, cudaGraphDestroy);
  cudaGraphExec_t runnable = nullptr;
  check(cudaGraphInstantiate(&runnable, graph.get(), 0));
  return {runnable, cudaGraphExecDestroy};
}

std::unique_ptr<Backend> open_backend(int device, bool force_volta) {
  const cuda::DeviceList devices = cuda::list_devices();
  if (std::ranges::count(devices.usable, device, &cuda::DeviceInfo::index) == 0) {
    throw Error(fmt::format("GPU {} cannot be used: {}", device,
                            devices.problem.empty() ? "give --device an index from nvidia-smi" : devices.problem));
  }
  return cuda::make_backend(device, force_volta);
}

double read_gigabytes_per_second(const Card& card) {
  constexpr std::size_t kBytes = std::size_t{1} << 30U;
  Arena arena(card);
  const auto* data = arena.random<std::byte, float>(kBytes);
  return kBytes / card.time(1, [&](int) { read_all(card.context(), data, kBytes); }) / 1e3;
}

double cublas_teraflops(Card& card) {
  constexpr int kOutputs = 17408;
  constexpr int kColumns = 5120;
  constexpr int kRows = 2048;
  Arena arena(card);
  const Half* matrix = arena.random_rows(kOutputs, kColumns).data;
  const cuda::HalfProduct op{matrix,   kOutputs,
                             kColumns, arena.random_rows(kRows, kColumns),
                             kRows,    arena.zeros<float>(product_floats(kOutputs, kRows)),
                             kOutputs};
  return 2.0 * kOutputs * kColumns * kRows / card.time(1, [&](int) { card.cublas().multiply(op); }) / 1e6;
}

}  // namespace

Card::Card(int device, bool force_volta) : backend_(open_backend(device, force_volta)), cublas_(context().stream) {
  check(cudaDeviceGetAttribute(&l2_bytes_, cudaDevAttrL2CacheSize, device));
}

int Card::cold_copies(std::size_t bytes) const {
  const std::size_t copies = ceil_div(std::size_t{kL2Multiple} * l2_bytes_, bytes);
  return static_cast<int>(std::clamp<std::size_t>(copies, 1, kMostCopies));
}

double Card::time(int copies, const std::function<void(int)>& call) const {
  cudaStream_t stream = context().stream;
  // These calls also load the op's kernels, which must not happen in a capture.
  const double rough = std::max(1.0, median_microseconds<1>(stream, [&] { call(0); }));
  const int fewest_calls = static_cast<int>(kShortestGraphMicroseconds / rough) + 1;
  const int calls = rough < kLongOpMicroseconds ? round_up(fewest_calls, copies) : fewest_calls;
  const RunnableGraph graph = record(stream, [&] {
    for (int i = 0; i < calls; ++i) call(i % copies);
  });
  return median_microseconds<kReplays>(stream, [&] { check(cudaGraphLaunch(graph.get(), stream)); }) / calls;
}

std::string Card::describe() {
  return fmt::format("{}, {} SMs, {} kernels. Ceilings: read {:.0f} GB/s, cuBLAS FP16 {:.0f} TFLOP/s.",
                     backend_->device_name(), context().multiprocessors,
                     context().primitive == cuda::Primitive::kVolta ? "Volta" : "native",
                     read_gigabytes_per_second(*this), cublas_teraflops(*this));
}

}  // namespace tandem::kernels::bench
