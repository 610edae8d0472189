// The GPU's pages as the scheduler sees them. Those that no sequence uses hold checkpoints until they are needed.
// Like the scheduler it has no I/O: it asks for transfers, and hears when they are over.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "coordinator/engine/cache/tiers.hpp"

namespace tandem::engine {

/// The checkpoints that a sequence's tokens have passed, shortest first. Any of them may be gone.
using Lineage = std::vector<CheckpointId>;

class PrefixCache {
 public:
  struct Hit {
    CheckpointId checkpoint = 0;  ///< 0 for none.
    int length = 0;
    int shared = 0;          ///< Tokens in common with the closest cached sequence.
    int used_pages = 0;      ///< Of its pages, those that running sequences use already.
    Tier tier = Tier::kGpu;  ///< The slowest that holds a part of it.
  };

  struct Resumption {
    Lineage lineage;
    std::vector<int> pages;  ///< The whole ones, which the sequence now uses.
    std::vector<int> state_pages;
  };

  /// Checkpoints are numbered from `first_id`, which must keep them apart from any others in the cache folder.
  PrefixCache(const cluster::MemoryPlan& plan, CheckpointId first_id);
  PrefixCache(const PrefixCache&) = delete;
  PrefixCache& operator=(const PrefixCache&) = delete;

  /// Takes in the entries that every rank found on the disk, and erases the others.
  void adopt(const std::vector<std::vector<proto::DiskEntry>>& by_rank);
  /// Forgets everything, as workers do when they restart.
  void clear(const cluster::MemoryPlan& plan);
  [[nodiscard]] bool enabled() const { return state_pages_ > 0; }

  /// The pages that sequences can still have, free or reclaimable.
  [[nodiscard]] int room() const { return capacity_ - tiers_.used(); }
  /// Those that allocate() can give at once.
  [[nodiscard]] int free_pages() const;
  /// Returns whether `count` pages, at most room(), are free. If not, ask again after the next transfer.
  bool make_room(int count) { return tiers_.make_gpu_room(count, false); }
  int allocate();
  void release(int page) { tiers_.stop_using(page); }

  /// The deepest checkpoint that leaves a token of `prompt` to read.
  [[nodiscard]] Hit find(std::span<const int> prompt);
  /// Like make_room(), and also brings the hit to the GPU.
  bool prepare(const Hit& hit, int own_pages);
  Resumption resume(const Hit& hit, std::uint64_t request);
  /// Ends what prepare() began, for a request that will not resume.
  void want_nothing() { want(nullptr); }

  /// Returns whether a checkpoint of exactly these tokens exists, which then counts as used.
  bool refresh(std::span<const int> tokens, std::uint64_t request);
  bool make_room_for_state() { return tiers_.make_gpu_room(state_pages_, false); }
  /// Adds a checkpoint of `tokens`, which are in `pages`, to the cache and the lineage. Returns its state's pages.
  std::vector<int> add(std::span<const int> tokens, std::span<const int> pages, Lineage& lineage,
                       std::uint64_t request);
  /// Removes them and all that builds on them.
  void forget(std::span<const CheckpointId> checkpoints);

  /// From now on every conversation's latest turn goes to the disk, however little it adds.
  void save_everything();
  /// Plans copies of the new checkpoints in the lower tiers, so that evicting them will not have to wait.
  void back_up();
  [[nodiscard]] bool transferring() const { return tiers_.transferring(); }
  std::optional<proto::Transfer> start_transfer() { return tiers_.start_transfer(); }
  void finish_transfer(const std::vector<int>& failed_moves) { tiers_.finish_transfer(failed_moves); }

  /// In the GPU's case, without those of running sequences.
  [[nodiscard]] int cached_pages(Tier tier) const;
  /// With no sequence and no transfer: whether checkpoints account for every hold on every page.
  [[nodiscard]] bool balances();

 private:
  void want(Checkpoint* checkpoint);
  [[nodiscard]] bool is_worth_saving(const Checkpoint& checkpoint) const;

  int capacity_;
  int state_pages_;
  bool has_host_tier_;
  CheckpointId next_id_;
  CheckpointTree tree_;
  Tiers tiers_;
  Lineage wanted_;
  std::vector<CheckpointId> not_backed_up_;
  bool saving_everything_ = false;
};

}  // namespace tandem::engine
