#include "worker/device/device.hpp"

#include "common/error.hpp"
#include "worker/device/cpu_device.hpp"

#ifdef TANDEM_CUDA
#include "worker/device/cuda/cuda_device.hpp"
#endif

namespace tandem::worker {

std::unique_ptr<Device> open_device(const DeviceOptions& options) {
  if (options.backend != "cuda") return open_cpu_device(options);
#ifdef TANDEM_CUDA
  return open_cuda_device(options);
#else
  throw Error("this build has no CUDA; rebuild with TANDEM_CUDA=on, or give --backend cpu");
#endif
}

}  // namespace tandem::worker
