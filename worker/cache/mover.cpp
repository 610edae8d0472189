#include "worker/cache/mover.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <utility>

#include "proto/require.hpp"

namespace tandem::worker {
namespace {

using proto::Tier;

/// A request that arrives meanwhile waits for the rest of it.
constexpr std::chrono::microseconds kAwaitTime{500};

}  // namespace

Mover::Mover(kernels::Backend& backend, HostPages& host, std::optional<DiskStore> disk)
    : backend_(backend),
      host_(host),
      gpu_(host.pool(Tier::kGpu)),
      step_staging_(backend.allocate_staging(gpu_.page_bytes())),
      transfer_staging_(backend.allocate_staging(gpu_.page_bytes())),
      disk_(std::move(disk)) {}

void Mover::run(const proto::Copy& command) {
  require(command.wait || !transfer_.valid(), "one transfer is under way at a time");
  const bool may_use_disk = disk_ && !command.wait;
  require(may_use_disk || command.erasures.empty(), "erasing needs a cache folder and a transfer");
  for (const proto::Move& move : command.moves) {
    check(move, may_use_disk);
    if (move.with_mean_keys) host_.store_mean_keys(move.from_pages, move.to_pages);
  }
  backend_.synchronize();  // Earlier steps may still be at work on these pages.
  if (command.wait) {
    for (const proto::Move& move : command.moves) carry_out(move, step_staging_.get());
    return;
  }
  failed_moves_.clear();
  transfer_ = std::async(std::launch::async, [this, command] { return carry_out(command); });
}

void Mover::run(const proto::Await& /*command*/) const {
  if (transfer_.valid()) transfer_.wait_for(kAwaitTime);
}

void Mover::report(proto::StepResult& result) {
  if (transfer_.valid() && transfer_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
    failed_moves_ = transfer_.get();
  }
  result.transferring = transfer_.valid();
  result.failed_moves = failed_moves_;
}

void Mover::check(const proto::Move& move, bool may_use_disk) const {
  const auto exists = [&](Tier tier, const std::vector<int>& pages) {
    if (tier == Tier::kDisk) return may_use_disk;
    const PagePool& pool = host_.pool(tier);
    return std::ranges::all_of(pages, [&](int page) { return pool.has(page); });
  };
  require(move.from != move.to && exists(move.from, move.from_pages) && exists(move.to, move.to_pages) &&
              (move.from == Tier::kDisk || move.to == Tier::kDisk || move.from_pages.size() == move.to_pages.size()),
          "a move goes between pages that exist");
  require(!move.with_mean_keys || (move.from == Tier::kGpu && move.to == Tier::kHost), "mean keys go to host memory");
}

std::vector<int> Mover::carry_out(const proto::Copy& transfer) {
  for (const proto::DiskEntry& entry : transfer.erasures) disk_->erase(entry);
  std::vector<int> failed;
  for (int i = 0; i < std::ssize(transfer.moves); ++i) {
    const proto::Move& move = transfer.moves[i];
    try {
      carry_out(move, transfer_staging_.get());
    } catch (const DiskError& error) {
      failed.push_back(i);
      if (move.from == Tier::kDisk) {
        spdlog::warn("Dropping a cache entry: {}", error.what());
      } else if (!std::exchange(writes_fail_, true)) {
        spdlog::warn("Conversations are not saved while the cache folder cannot be written: {}", error.what());
      }
    }
  }
  return failed;
}

void Mover::carry_out(const proto::Move& move, std::byte* staging) {
  const int pages = static_cast<int>(move.from == Tier::kDisk ? move.to_pages.size() : move.from_pages.size());
  const auto source = [&](int i) { return fetch(move.from, move.from_pages[i], staging); };
  if (move.to == Tier::kDisk) {
    disk_->write(move.entry, pages, source);
    if (move.entry.is_state) writes_fail_ = false;
  } else if (move.from == Tier::kDisk) {
    disk_->read(move.entry, pages, staging, [&](int i) { store(move.to, move.to_pages[i], staging, staging); });
  } else {
    for (int i = 0; i < pages; ++i) store(move.to, move.to_pages[i], source(i), staging);
  }
}

const std::byte* Mover::fetch(Tier tier, int page, std::byte* staging) {
  if (tier == Tier::kHost) return host_.pool(tier).at(page);
  backend_.copy_beside(
      {staging, gpu_.layer_bytes, gpu_.at(page), gpu_.pitch, gpu_.layer_bytes, static_cast<std::size_t>(gpu_.layers)});
  return staging;
}

void Mover::store(Tier tier, int page, const std::byte* bytes, std::byte* staging) {
  std::byte* to = tier == Tier::kHost ? host_.pool(tier).at(page) : staging;
  if (to != bytes) std::memcpy(to, bytes, gpu_.page_bytes());
  if (tier == Tier::kHost) return;
  backend_.copy_beside(
      {gpu_.at(page), gpu_.pitch, staging, gpu_.layer_bytes, gpu_.layer_bytes, static_cast<std::size_t>(gpu_.layers)});
}

}  // namespace tandem::worker
