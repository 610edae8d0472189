#include "worker/device/cuda/inboxes.hpp"

#include <fmt/format.h>
#include <sys/mman.h>

#include "common/error.hpp"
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

Inboxes open_device_inboxes(HostGroup& group, const std::shared_ptr<std::byte[]>& own) {
  Export mine;
  group.together([&] {
    check(cudaGetDevice(&mine.device));
    check(cudaIpcGetMemHandle(&mine.handle, own.get()));
  });
  const std::vector<Export> exports = group.gather(mine);

  Inboxes inboxes;
  inboxes.addresses[group.rank()] = own.get();
  inboxes.holds.emplace_back(own, own.get());
  group.together([&] {
    for (int rank = 0; rank < group.ranks(); ++rank) {
      if (rank == group.rank()) continue;
      require_peer_access(mine.device, exports[rank].device);
      void* address = nullptr;
      check(cudaIpcOpenMemHandle(&address, exports[rank].handle, cudaIpcMemLazyEnablePeerAccess));
      inboxes.addresses[rank] = static_cast<std::byte*>(address);
      inboxes.holds.emplace_back(address, cudaIpcCloseMemHandle);
    }
  });
  return inboxes;
}

Inboxes open_host_inboxes(HostGroup& group, std::size_t bytes) {
  Inboxes inboxes;
  for (int rank = 0; rank < group.ranks(); ++rank) {
    const SharedMemory memory = group.allocate(bytes);
    group.together([&] {
      check(cudaHostRegister(memory.get(), bytes, cudaHostRegisterMapped));
      inboxes.holds.emplace_back(memory.get(), [memory, bytes, is_own = rank == group.rank()](void* data) {
        cudaHostUnregister(data);
        // The file would keep the pages. Only their reader knows when they are no longer needed.
        if (is_own) madvise(data, bytes, MADV_REMOVE);
      });
      void* address = nullptr;
      check(cudaHostGetDevicePointer(&address, memory.get(), 0));
      inboxes.addresses[rank] = static_cast<std::byte*>(address);
    });
  }
  return inboxes;
}

}  // namespace tandem::worker
