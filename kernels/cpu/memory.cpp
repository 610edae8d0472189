#include "kernels/cpu/memory.hpp"

#include <string>

#include "common/error.hpp"
#include "common/os/memory.hpp"

namespace tandem::kernels::cpu {

Memory map_zeroed(std::size_t bytes) {
  Memory memory(map_zeroed_pages(bytes), unmap_pages);
  if (!memory) {
    throw Error("There is no room for " + std::to_string(bytes >> 20U) +
                " MiB more in host memory. Close other programs, or lower --kv-capacity.");
  }
  return memory;
}

std::size_t available_bytes() { return available_host_bytes(); }

}  // namespace tandem::kernels::cpu
