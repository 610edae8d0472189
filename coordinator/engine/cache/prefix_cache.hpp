// All KV pages, as the scheduler sees them. Those that no sequence uses hold checkpoints until they are needed.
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
    bool windowed = false;
  };

  /// Its pages are in host memory for a windowed hit, and otherwise on the GPU.
  struct Resumption {
    Lineage lineage;
    std::vector<int> pages;  ///< The whole ones, which the sequence must release.
    std::vector<int> state_pages;
  };

  /// Checkpoints are numbered from `first_id`, which must keep them apart from any others in the cache folder.
  PrefixCache(const plan::MemoryPlan& plan, CheckpointId first_id);
  PrefixCache(const PrefixCache&) = delete;
  PrefixCache& operator=(const PrefixCache&) = delete;

  /// Takes in the entries that every rank found on the disk, and erases the others.
  void adopt(const std::vector<std::vector<proto::DiskEntry>>& by_rank);
  /// Forgets everything, as workers do when they restart.
  void clear(const plan::MemoryPlan& plan);

  /// The GPU pages that sequences can still have, free or reclaimable.
  [[nodiscard]] int room() const { return capacity_ - tiers_.used(); }
  /// Those that allocate() can give at once.
  [[nodiscard]] int free_pages() const;
  /// Returns whether `count` pages are free on the GPU or in host memory. If not, ask again after the next transfer.
  bool make_room(Tier tier, int count);
  int allocate(Tier tier);
  void release(Tier tier, int page);

  /// The deepest checkpoint that leaves a token of `prompt` to read.
  [[nodiscard]] Hit find(std::span<const int> prompt, Namespace space);
  /// Like make_room() on the GPU, and also brings the hit there unless it is windowed.
  bool prepare(const Hit& hit, int own_pages);
  Resumption resume(const Hit& hit, RequestId request);
  /// Ends what prepare() began, for a request that will not resume.
  void want_nothing() { want(nullptr); }

  /// Returns whether a checkpoint of exactly these tokens exists, which then counts as used.
  bool refresh(std::span<const int> tokens, Namespace space, RequestId request);
  /// Adds a checkpoint of `tokens`, which are in `pages`, to the cache and the lineage. Returns its state's pages,
  /// for which there must be room. Outside the default namespace it becomes the request's one pinned checkpoint.
  std::vector<int> add(std::span<const int> tokens, std::span<const int> pages, Namespace space, Lineage& lineage,
                       RequestId request);
  /// Whether host memory can hold a sequence of `length` tokens beside those that are swapped out already.
  [[nodiscard]] bool can_swap(int length, const Lineage& lineage);
  /// Host memory is sure to hold one window only, so a new one ends the pins of those that wait.
  void unpin_windows();
  /// Ends the request's pin, and removes the checkpoints that it owns, or if it failed all that it made.
  void forget(RequestId request, bool failed);

  /// From now on every conversation's latest turn goes to the disk, however little it adds.
  void save_everything();
  void save_as_usual() { saving_everything_ = false; }
  /// Plans copies of the new checkpoints in the lower tiers, so that evicting them will not have to wait.
  void back_up();
  [[nodiscard]] bool transferring() const { return tiers_.transferring(); }
  std::optional<proto::Copy> start_transfer() { return tiers_.start_transfer(); }
  void finish_transfer(const std::vector<int>& failed_moves) { tiers_.finish_transfer(failed_moves); }

  /// In the GPU's case, without those of running sequences.
  [[nodiscard]] int cached_pages(Tier tier) const;
  /// Of those in host memory, the windowed ones.
  [[nodiscard]] int windowed_pages();
  /// With no sequence and no transfer: whether checkpoints account for every hold on every page.
  [[nodiscard]] bool balances();

 private:
  void retain(Tier tier, int page);
  void want(Checkpoint* checkpoint);
  [[nodiscard]] bool is_worth_saving(const Checkpoint& checkpoint) const;

  int capacity_;
  int state_pages_;
  int most_swapped_pages_;
  bool has_host_tier_;
  CheckpointId next_id_;
  CheckpointTree tree_;
  Tiers tiers_;
  Lineage wanted_;
  std::vector<CheckpointId> not_backed_up_;
  bool saving_everything_ = false;
};

}  // namespace tandem::engine
