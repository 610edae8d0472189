#include "worker/device/host_group.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <string_view>

#include "common/error.hpp"
#include "common/limits.hpp"

namespace tandem::worker {
namespace {

constexpr std::size_t kLargestPageBytes = std::size_t{64} << 10U;
constexpr std::size_t kHeaderBytes = kLargestPageBytes;
/// Some microseconds' worth: ranks that run in step then never pay for a sleep.
constexpr int kPollsBeforeSleep = 20000;

struct Outcome {
  bool failed = false;
  std::array<char, 1024> message{};
};

}  // namespace

HostGroup::HostGroup(int descriptor, int rank, int ranks)
    : descriptor_(descriptor),
      rank_(rank),
      ranks_(ranks),
      memory_(grow_file(kHeaderBytes + ranks * bytes_per_rank())) {}

void HostGroup::barrier() {
  auto& word = *reinterpret_cast<std::uint32_t*>(memory_.get());
  const std::atomic_ref arrivals(word);
  arrivals_due_ += ranks_;
  if (++arrivals == arrivals_due_) {
    wake_waiters(word);
    return;
  }
  const auto start = std::chrono::steady_clock::now();
  for (std::int64_t polls = 0;; ++polls) {
    const std::uint32_t seen = arrivals.load();
    if (static_cast<std::int32_t>(seen - arrivals_due_) >= 0) break;  // The count wraps around.
    if (polls >= kPollsBeforeSleep) wait_for_change(word, seen);
  }
  waited_ += std::chrono::steady_clock::now() - start;
}

const std::byte* HostGroup::exchange() {
  barrier();
  const std::byte* filled = pieces();
  half_ ^= 1;
  return filled;
}

void HostGroup::all_gather(const void* mine, void* all, std::size_t bytes) {
  for (std::size_t done = 0; done < bytes; done += kPieceBytes) {
    const std::size_t length = std::min(kPieceBytes, bytes - done);
    std::memcpy(outbox(), static_cast<const std::byte*>(mine) + done, length);
    const std::byte* received = exchange();
    for (int rank = 0; rank < ranks_; ++rank) {
      std::memcpy(static_cast<std::byte*>(all) + rank * bytes + done, received + rank * kPieceBytes, length);
    }
  }
}

void HostGroup::together(const std::function<void()>& action) {
  Outcome mine;
  try {
    action();
  } catch (const Error& error) {
    mine.failed = true;
    std::string_view(error.what()).copy(mine.message.data(), mine.message.size() - 1);
  }
  for (const Outcome& outcome : gather(mine)) {
    if (outcome.failed) throw Error(outcome.message.data());
  }
}

SharedMemory HostGroup::allocate(std::size_t bytes) {
  barrier();  // Or a rank still at its last growth would cut the file short again.
  SharedMemory memory;
  together([&] { memory = grow_file(bytes); });
  return memory;
}

std::byte* HostGroup::pieces() const { return memory_.get() + kHeaderBytes + kPieceBytes * half_ * ranks_; }

SharedMemory HostGroup::grow_file(std::size_t bytes) {
  const std::size_t offset = file_bytes_;
  file_bytes_ += round_up(bytes, kLargestPageBytes);
  return grow_and_map(descriptor_, file_bytes_, offset, bytes);
}

}  // namespace tandem::worker
