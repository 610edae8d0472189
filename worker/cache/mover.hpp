// Copies pages between the backend, host memory and the disk: within a step, or on a thread of its own while steps go
// on.
#pragma once

#include <future>
#include <optional>
#include <vector>

#include "worker/cache/disk_store.hpp"
#include "worker/cache/host_pages.hpp"

namespace tandem::worker {

/// Every page passes through a pinned buffer. So the host tier is ordinary memory, which takes no time to pin and no
/// room until it is used.
class Mover {
 public:
  Mover(kernels::Backend& backend, HostPages& host, std::optional<DiskStore> disk);

  void run(const proto::Copy& command);
  void run(const proto::Await& command) const;
  /// Says how the latest transfer stands. Throws Error if the backend failed in it.
  void report(proto::StepResult& result);

 private:
  void check(const proto::Move& move, bool may_use_disk) const;
  /// Returns the moves that failed.
  std::vector<int> carry_out(const proto::Copy& transfer);
  void carry_out(const proto::Move& move, std::byte* staging);
  /// Returns the page's bytes, which are valid until the next call.
  const std::byte* fetch(proto::Tier tier, int page, std::byte* staging);
  void store(proto::Tier tier, int page, const std::byte* bytes, std::byte* staging);

  kernels::Backend& backend_;
  HostPages& host_;
  const PagePool& gpu_;
  kernels::Memory step_staging_;
  kernels::Memory transfer_staging_;
  std::optional<DiskStore> disk_;
  bool writes_fail_ = false;  ///< A full disk is logged once.
  std::vector<int> failed_moves_;
  std::future<std::vector<int>> transfer_;  ///< Last, since its end waits for the thread.
};

}  // namespace tandem::worker
