#include "worker/cache/mover.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <utility>

#include "worker/require.hpp"

namespace tandem::worker {
namespace {

using proto::Tier;

constexpr std::chrono::milliseconds kAwaitTime{2};

}  // namespace

Mover::Mover(kernels::Backend& backend, const PagePool& pool, const PagePool& host, std::optional<DiskStore> disk)
    : backend_(backend),
      pool_(pool),
      host_(host),
      staging_(backend.allocate_staging(pool.page_bytes())),
      disk_(std::move(disk)) {}

void Mover::run(const proto::Transfer& command) {
  require(!transfer_.valid(), "one transfer is under way at a time");
  require(disk_ || command.erasures.empty(), "erasing needs a cache folder");
  for (const proto::Move& move : command.moves) check(move);
  backend_.synchronize();  // Earlier steps may still be at work on these pages.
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

void Mover::check(const proto::Move& move) const {
  const auto exists = [&](Tier tier, const std::vector<int>& pages) {
    if (tier == Tier::kDisk) return disk_.has_value();
    const PagePool& pool = tier == Tier::kGpu ? pool_ : host_;
    return tier < Tier::kDisk && std::ranges::all_of(pages, [&](int page) { return pool.has(page); });
  };
  require(move.from != move.to && exists(move.from, move.from_pages) && exists(move.to, move.to_pages) &&
              (move.from == Tier::kDisk || move.to == Tier::kDisk || move.from_pages.size() == move.to_pages.size()),
          "a move goes between pages that exist");
}

std::vector<int> Mover::carry_out(const proto::Transfer& transfer) {
  for (const proto::DiskEntry& entry : transfer.erasures) disk_->erase(entry);
  std::vector<int> failed;
  for (int i = 0; i < std::ssize(transfer.moves); ++i) {
    const proto::Move& move = transfer.moves[i];
    try {
      carry_out(move);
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

void Mover::carry_out(const proto::Move& move) {
  const int pages = static_cast<int>(move.from == Tier::kDisk ? move.to_pages.size() : move.from_pages.size());
  if (move.to == Tier::kDisk) {
    disk_->write(move.entry, pages, [&](int i) { return fetch(move.from, move.from_pages[i]); });
    if (move.entry.is_state) writes_fail_ = false;
  } else if (move.from == Tier::kDisk) {
    disk_->read(move.entry, pages, staging_.get(), [&](int i) { store(move.to, move.to_pages[i], staging_.get()); });
  } else {
    for (int i = 0; i < pages; ++i) store(move.to, move.to_pages[i], fetch(move.from, move.from_pages[i]));
  }
}

const std::byte* Mover::fetch(Tier tier, int page) {
  if (tier == Tier::kHost) return host_.at(page);
  backend_.copy_beside({staging_.get(), pool_.layer_bytes, pool_.at(page), pool_.pitch, pool_.layer_bytes,
                        static_cast<std::size_t>(pool_.layers)});
  return staging_.get();
}

void Mover::store(Tier tier, int page, const std::byte* bytes) {
  std::byte* to = tier == Tier::kHost ? host_.at(page) : staging_.get();
  if (to != bytes) std::memcpy(to, bytes, pool_.page_bytes());
  if (tier == Tier::kHost) return;
  backend_.copy_beside({pool_.at(page), pool_.pitch, staging_.get(), pool_.layer_bytes, pool_.layer_bytes,
                        static_cast<std::size_t>(pool_.layers)});
}

}  // namespace tandem::worker
