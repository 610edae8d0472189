// Where the parts of checkpoints are: it hands out the three tiers' pages, evicts, and gathers moves into transfers.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "coordinator/engine/cache/checkpoint_tree.hpp"
#include "coordinator/engine/cache/page_allocator.hpp"
#include "coordinator/plan/memory_plan.hpp"

namespace tandem::engine {

/// Names a part, which may be gone by the time it is looked up.
struct PartId {
  CheckpointId checkpoint = 0;
  bool is_state = false;
};

/// A copy counts only once every rank has made it. Until then the move holds the pages on both of its sides.
///
/// Host memory has MemoryPlan::swap_pages beyond the cache's own, which only swapped sequences may fill.
class Tiers {
 public:
  Tiers(const plan::MemoryPlan& plan, CheckpointTree& tree);

  [[nodiscard]] const PageAllocator& pages(Tier tier) const { return allocators_[static_cast<int>(tier)]; }
  PageAllocator& pages(Tier tier) { return allocators_[static_cast<int>(tier)]; }
  std::vector<int> allocate(Tier tier, int count);

  /// Running sequences use GPU pages through these. What they use is not evicted.
  void use(int page);
  void stop_using(int page);
  [[nodiscard]] bool is_used(int page) const { return users_[page] > 0; }
  [[nodiscard]] int used() const { return used_; }
  /// Whether nothing can resume from it or build on it. One whose pages a sequence uses stays even without a state, so
  /// that the sequence's later checkpoints, and its swap, go on sharing those pages.
  [[nodiscard]] bool is_useless(const Checkpoint& checkpoint, std::size_t children_leaving = 0) const;

  /// Returns whether `count` GPU pages are free. If not, they will be after some more transfers. What is wanted goes
  /// last, or with `spare_wanted` not at all.
  bool make_gpu_room(int count, bool spare_wanted);
  /// Likewise for host memory, where all but what is pinned gives way.
  bool make_host_room(int count);
  /// Brings a part to the GPU, which must have room.
  void load(PartId id);
  /// Copies a part to host memory if there is room without evicting.
  void back_up(PartId id);
  /// Writes a checkpoint and the pages that it builds on to the disk, if they are worth more than what must go.
  void save(Checkpoint& checkpoint);
  /// Notes a part that an earlier run left on the disk. Returns false if there is no room for it.
  bool adopt(PartId id);
  void erase_file(PartId id);
  /// Frees a checkpoint with its descendants, and the ancestors that only held pages for it. What is pinned stays.
  void remove(Checkpoint& checkpoint);
  void remove_subtree(Checkpoint& checkpoint);

  /// Pins a checkpoint's state and all pages before it, in place of the request's earlier pin.
  void pin(RequestId request, Checkpoint& checkpoint);
  void unpin_if(const std::function<bool(RequestId, const Checkpoint&)>& chosen);
  /// The pages of swapped sequences, each shared one once.
  [[nodiscard]] int swapped_pages(bool only_in_host) const;

  /// Moves can be added only while no transfer is under way.
  [[nodiscard]] bool transferring() const { return transferring_; }
  std::optional<proto::Copy> start_transfer();
  void finish_transfer(const std::vector<int>& failed_moves);

 private:
  struct Candidate {
    PartId id;
    std::int64_t worth = 0;
  };

  [[nodiscard]] Part* find(PartId id);
  void update_pins();
  /// Free pages, less those that are reserved for swaps. Negative if the cache is using some of those.
  [[nodiscard]] int room_in(Tier tier) const;
  /// The parts with a copy in the tier, in the order of their eviction.
  std::vector<Candidate> candidates(Tier tier);
  /// Evicts from host memory or the disk, but never the last copy of what is worth more than `worth`.
  bool make_lower_room(Tier tier, int count, std::int64_t worth);
  /// Moves a part that is to leave the GPU into host memory. Returns whether its eviction must wait for that.
  bool rescue(const Candidate& victim);
  void evict(PartId id, Tier tier);
  void drop_copy(PartId id, Tier tier);
  void free_copy(PartId id, Tier tier);
  [[nodiscard]] bool is_bound_for(PartId id, Tier tier) const;
  void add_move(PartId id, Tier to);
  void finish_move(const proto::Move& move, bool failed);
  void release(Tier tier, const std::vector<int>& held);

  CheckpointTree* tree_;
  std::array<PageAllocator, kTiers.size()> allocators_;
  std::vector<int> users_;  ///< Sequences, by GPU page.
  int used_ = 0;
  int swap_pages_;
  std::map<RequestId, Checkpoint*> pins_;
  std::vector<proto::DiskEntry> erasures_;
  std::vector<proto::Move> moves_;  ///< Of the next transfer, or of the one under way.
  bool transferring_ = false;
};

}  // namespace tandem::engine
