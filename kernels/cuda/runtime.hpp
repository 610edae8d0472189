// What every launcher needs from the CUDA runtime. It leaves out the ops' contracts, so that a change to one does not
// recompile every kernel.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <source_location>

#include "common/limits.hpp"
#include "kernels/cuda/devices.hpp"

namespace tandem::kernels::cuda {

/// Throws Error, naming the caller, unless `status` is success.
void check(cudaError_t status, std::source_location where = std::source_location::current());

/// Both are zeroed, and throw Error if there is no room. The GPU can address pinned memory too.
Memory device_memory(std::size_t bytes);
Memory pinned_memory(std::size_t bytes);

/// What the code that runs on the current device was compiled for, such as 70; 0 if this build has none for it.
int compiled_architecture();

class Event {
 public:
  explicit Event(unsigned flags = cudaEventDisableTiming) { check(cudaEventCreateWithFlags(&event_, flags)); }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event() { cudaEventDestroy(event_); }

  void record(cudaStream_t stream) { check(cudaEventRecord(event_, stream)); }
  void wait() const { check(cudaEventSynchronize(event_)); }
  [[nodiscard]] cudaEvent_t handle() const { return event_; }

 private:
  cudaEvent_t event_ = nullptr;
};

/// How the linear kernel keeps the memory busy.
struct LaunchConfiguration {
  /// A matrix is cut into planes if that keeps the SMs this busy, and otherwise into even shares (linear.hpp).
  int least_busy_percent = 0;
  int prefetch_mib = 0;  ///< Of the next product's weights, asked of L2 so that memory works through the gap.
};

struct Context {
  cudaStream_t stream = nullptr;
  Primitive primitive = Primitive::kVolta;
  int multiprocessors = 0;
  LaunchConfiguration configuration;
  unsigned long long* saturations = nullptr;  ///< On the device.
};

/// Of a backend from make_backend(), for the collectives and graphs that share its stream.
const Context& context_of(const Backend& backend);

}  // namespace tandem::kernels::cuda
