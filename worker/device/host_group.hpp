// The ranks' meeting place in host memory. CPU ranks exchange their sums here, and GPU ranks agree on a collective.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <type_traits>
#include <vector>

#include "common/os/memory.hpp"

namespace tandem::worker {

/// Every rank makes the same calls in the same order. A wait spins for microseconds and then sleeps with no limit,
/// since the coordinator ends all ranks when one dies or stalls.
class HostGroup {
 public:
  static constexpr std::size_t kPieceBytes = std::size_t{2} << 20U;

  /// `descriptor` is a memory file, empty at first, that all ranks have open.
  HostGroup(int descriptor, int rank, int ranks);

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int ranks() const { return ranks_; }
  /// The host memory that each rank adds to the group.
  static constexpr std::size_t bytes_per_rank() { return 2 * kPieceBytes; }

  void barrier();
  /// At all barriers so far.
  [[nodiscard]] double waited_seconds() const { return waited_.count(); }

  /// Where to write this rank's piece of the next exchange.
  [[nodiscard]] std::byte* outbox() const { return pieces() + rank_ * kPieceBytes; }
  /// Waits for all ranks. Their pieces lie kPieceBytes apart, and are valid until the next exchange.
  const std::byte* exchange();

  /// `all` becomes every rank's `bytes`, in rank order.
  void all_gather(const void* mine, void* all, std::size_t bytes);

  template <typename T>
    requires std::is_trivially_copyable_v<T>
  std::vector<T> gather(const T& mine) {
    std::vector<T> all(ranks_);
    all_gather(&mine, all.data(), sizeof(T));
    return all;
  }

  /// Runs `action`. If it throws Error on any rank, every rank throws the first such, so that they stay in step.
  void together(const std::function<void()>& action);

  /// The same zeroed memory on every rank.
  SharedMemory allocate(std::size_t bytes);

 private:
  [[nodiscard]] std::byte* pieces() const;
  SharedMemory grow_file(std::size_t bytes);

  int descriptor_;
  int rank_;
  int ranks_;
  std::size_t file_bytes_ = 0;
  SharedMemory memory_;  ///< A count of arrivals at barriers, then pieces as [half][rank].
  std::uint32_t arrivals_due_ = 0;
  std::chrono::duration<double> waited_{0};
  int half_ = 0;  ///< Two are enough, since a rank cannot finish an exchange before its peers have left the last one.
};

}  // namespace tandem::worker
