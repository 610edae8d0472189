#include "kernels/cuda/host_memory.hpp"

#include <spdlog/spdlog.h>

#include <charconv>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <map>
#include <mutex>
#include <string_view>

#include "common/error.hpp"
#include "common/os/memory.hpp"
#include "kernels/cuda/runtime.hpp"

namespace tandem::kernels::cuda {
namespace {

std::mutex pinning;
std::map<std::byte*, std::size_t> pinned_pieces;  ///< With their bytes.

std::size_t most_pinned_bytes() {
  const char* value = std::getenv("TANDEM_PINNED_MIB");
  if (value == nullptr || *value == '\0') return std::numeric_limits<std::size_t>::max();
  const std::string_view text = value;
  unsigned mib = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), mib);
  if (error != std::errc() || end != text.end()) throw Error("TANDEM_PINNED_MIB must be a whole number of MiB");
  return std::size_t{mib} << 20U;
}

/// Null if it cannot be done.
std::byte* pin(std::size_t bytes) {
  const std::scoped_lock lock(pinning);
  std::size_t sum = bytes;
  for (const auto& [piece, size] : pinned_pieces) sum += size;
  if (sum > most_pinned_bytes()) return nullptr;
  void* data = nullptr;
  if (cudaHostAlloc(&data, bytes, cudaHostAllocMapped) != cudaSuccess) {
    cudaGetLastError();
    return nullptr;
  }
  return pinned_pieces.emplace(static_cast<std::byte*>(std::memset(data, 0, bytes)), bytes).first->first;
}

void unpin(std::byte* piece) {
  const std::scoped_lock lock(pinning);
  pinned_pieces.erase(piece);
  cudaFreeHost(piece);
}

}  // namespace

Memory host_memory(std::size_t bytes) {
  if (std::byte* piece = pin(bytes)) return {piece, unpin};
  static std::once_flag warned;
  std::call_once(warned, [] { spdlog::warn("No more host memory can be pinned; pageable memory is a little slower"); });
  Memory memory(map_zeroed_pages(bytes), unmap_pages);
  if (!memory) throw Error(fmt::format("there is no room for {} MiB more in host memory", bytes >> 20U));
  return memory;
}

bool is_pinned(const Memory& memory) { return memory.get_deleter() == unpin; }

}  // namespace tandem::kernels::cuda
