// The checkpoints, how they build on each other, and what losing each would cost. PrefixCache manages their memory.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "coordinator/engine/cache/radix_tree.hpp"
#include "coordinator/engine/request.hpp"

namespace tandem::engine {

using proto::Tier;
inline constexpr std::array kTiers{Tier::kGpu, Tier::kHost, Tier::kDisk};

/// A lookup sees the checkpoints of one namespace. The default one is exact and open to all; only it goes to the disk.
struct Namespace {
  bool windowed = false;  ///< Computed through a --kvmem window, or on the way into one. It stays in host memory.
  RequestId owner = 0;    ///< If not 0, the only request that uses it.

  auto operator<=>(const Namespace&) const = default;
};

/// Pages that move and are evicted together. Each tier may hold a copy.
struct Part {
  [[nodiscard]] bool is_in(Tier tier) const { return !in(tier).empty(); }
  [[nodiscard]] int copy_count() const { return is_in(Tier::kGpu) + is_in(Tier::kHost) + is_in(Tier::kDisk); }
  [[nodiscard]] const std::vector<int>& in(Tier tier) const { return copies[static_cast<int>(tier)]; }
  std::vector<int>& in(Tier tier) { return copies[static_cast<int>(tier)]; }

  int size = 0;  ///< With 0 it needs no memory, and only the disk keeps a record of it.
  std::array<std::vector<int>, kTiers.size()> copies{};  ///< Page numbers; the disk's only count its room.
  bool moving = false;                                   ///< A transfer reads or writes it.
  bool wanted = false;                                   ///< By the request that is about to start.
  bool pinned = false;  ///< An open request cannot go on without it, so it stays on the GPU or in host memory.
};

struct Checkpoint {
  /// When a request last came by.
  struct Use {
    RequestId request = 0;
    std::int64_t clock = 0;
  };

  [[nodiscard]] bool has_state() const { return state.copy_count() > 0; }
  [[nodiscard]] CheckpointId parent_id() const { return parent != nullptr ? parent->id : 0; }

  CheckpointId id = 0;
  Namespace space;
  RequestId creator = 0;
  Checkpoint* parent = nullptr;
  std::vector<Checkpoint*> children;
  RadixTree::Node* place = nullptr;
  int length = 0;
  std::vector<int> tokens;  ///< Those after the parent's.

  Part pages;  ///< The whole pages after the parent's. Its descendants need them too.
  Part state;  ///< It may be evicted alone, and the checkpoint then only holds pages for its descendants.

  Use state_use;
  RequestId last_request = 0;  ///< Of it or any descendant.
  std::int64_t pages_worth = 0;
};

/// Worth follows GreedyDual: the clock at the last use, plus the tokens that a miss would read again. Evictions move
/// the clock, so that a long conversation that was abandoned gives way in the end.
class CheckpointTree {
 public:
  struct Match {
    Checkpoint* checkpoint = nullptr;  ///< The deepest with a state.
    int shared = 0;
  };

  /// `parent` may be null, or in another namespace. `tokens` are those after its own.
  Checkpoint& add(CheckpointId id, Checkpoint* parent, std::span<const int> tokens, Namespace space);
  /// It must have no children.
  void erase(Checkpoint& checkpoint);
  /// Null if it is gone.
  [[nodiscard]] Checkpoint* find(CheckpointId id);
  [[nodiscard]] Match match(std::span<const int> tokens, Namespace space);
  std::map<CheckpointId, Checkpoint>& all() { return checkpoints_; }

  void touch(Checkpoint& checkpoint, RequestId request) const;
  [[nodiscard]] static std::int64_t worth(const Checkpoint& checkpoint, bool of_state);
  void note_eviction(const Checkpoint& checkpoint, bool of_state);
  /// Whether it belongs to the latest turn of its conversation.
  [[nodiscard]] static bool is_current(const Checkpoint& checkpoint);

 private:
  std::map<Namespace, RadixTree> indexes_;
  std::map<CheckpointId, Checkpoint> checkpoints_;
  std::int64_t clock_ = 0;
};

/// The checkpoints from the sequence's start to `last`, which may be null.
std::vector<Checkpoint*> chain_to(Checkpoint* last);

}  // namespace tandem::engine
