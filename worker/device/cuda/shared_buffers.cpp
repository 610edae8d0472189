#include "worker/device/cuda/shared_buffers.hpp"

#include <fmt/format.h>

#include "common/error.hpp"
#include "common/os/memory.hpp"
#include "kernels/cuda/runtime.hpp"

namespace tandem::worker {
namespace {

using kernels::cuda::check;

struct Export {
  int device = 0;
  cudaIpcMemHandle_t handle{};
};

void require_peer_access(int device, int peer) {
  if (device == peer) return;
  int possible = 0;
  check(cudaDeviceCanAccessPeer(&possible, device, peer));
  if (possible == 0) throw Error(fmt::format("GPU {} has no peer-to-peer access to GPU {}", device, peer));
}

}  // namespace

SharedBuffers share_device_memory(HostGroup& group, std::size_t bytes, Exports& exports) {
  // The driver packs smaller allocations into one block, and a handle opens the whole block.
  constexpr std::size_t kBlockBytes = std::size_t{2} << 20U;
  SharedBuffers buffers;
  Export mine;
  group.together([&] {
    const std::shared_ptr<std::byte[]> own = kernels::cuda::device_memory(round_up(bytes, kBlockBytes));
    buffers.on_gpu[group.rank()] = own.get();
    exports.push_back(buffers.holds.emplace_back(own, own.get()));
    check(cudaGetDevice(&mine.device));
    check(cudaIpcGetMemHandle(&mine.handle, own.get()));
  });
  const std::vector<Export> all = group.gather(mine);
  group.together([&] {
    for (int rank = 0; rank < group.ranks(); ++rank) {
      if (rank == group.rank()) continue;
      require_peer_access(mine.device, all[rank].device);
      void* address = nullptr;
      check(cudaIpcOpenMemHandle(&address, all[rank].handle, cudaIpcMemLazyEnablePeerAccess));
      buffers.on_gpu[rank] = static_cast<std::byte*>(address);
      buffers.holds.emplace_back(address, cudaIpcCloseMemHandle);
    }
  });
  return buffers;
}

SharedBuffers share_host_memory(HostGroup& group, std::size_t bytes) {
  constexpr std::size_t kPageBytes = 4096;
  const std::size_t pitch = round_up(bytes, kPageBytes);
  const std::size_t total = pitch * group.ranks();
  const SharedMemory memory = group.allocate(total);
  SharedBuffers buffers;
  group.together([&] {
    check(cudaHostRegister(memory.get(), total, cudaHostRegisterMapped));
    buffers.holds.emplace_back(memory.get(), [memory, pitch, own = pitch * group.rank()](std::byte* data) {
      cudaHostUnregister(data);
      discard_shared_pages(data + own, pitch);
    });
    void* address = nullptr;
    check(cudaHostGetDevicePointer(&address, memory.get(), 0));
    for (int rank = 0; rank < group.ranks(); ++rank) {
      buffers.on_gpu[rank] = static_cast<std::byte*>(address) + rank * pitch;
      buffers.on_host[rank] = memory.get() + rank * pitch;
    }
  });
  return buffers;
}

}  // namespace tandem::worker
