#include "coordinator/engine/cache/tiers.hpp"

#include <algorithm>
#include <limits>
#include <tuple>
#include <utility>

namespace tandem::engine {
namespace {

constexpr std::int64_t kPinnedWorth = std::numeric_limits<std::int64_t>::max();

/// A file without pages still takes room.
int room_for(const Part& part, Tier tier) { return tier == Tier::kDisk ? std::max(part.size, 1) : part.size; }

}  // namespace

Tiers::Tiers(const plan::MemoryPlan& plan, CheckpointTree& tree)
    : tree_(&tree),
      allocators_{PageAllocator(plan.pages + plan.state_pages), PageAllocator(plan.host_pages + plan.swap_pages),
                  PageAllocator(plan.disk_pages)},
      users_(plan.pages + plan.state_pages),
      swap_pages_(plan.swap_pages) {}

std::vector<int> Tiers::allocate(Tier tier, int count) {
  std::vector<int> taken(count);
  for (int& page : taken) page = pages(tier).allocate();
  return taken;
}

void Tiers::release(Tier tier, const std::vector<int>& held) {
  for (const int page : held) pages(tier).release(page);
}

void Tiers::use(int page) {
  pages(Tier::kGpu).retain(page);
  if (users_[page]++ == 0) ++used_;
}

void Tiers::stop_using(int page) {
  pages(Tier::kGpu).release(page);
  if (--users_[page] == 0) --used_;
}

bool Tiers::is_useless(const Checkpoint& checkpoint, std::size_t children_leaving) const {
  const std::vector<int>& on_gpu = checkpoint.pages.in(Tier::kGpu);
  return !checkpoint.has_state() && checkpoint.children.size() == children_leaving &&
         (on_gpu.empty() || !is_used(on_gpu.back()));
}

Part* Tiers::find(PartId id) {
  Checkpoint* checkpoint = tree_->find(id.checkpoint);
  if (checkpoint == nullptr) return nullptr;
  return id.is_state ? &checkpoint->state : &checkpoint->pages;
}

// ---- Pins ----

void Tiers::pin(RequestId request, Checkpoint& checkpoint) {
  pins_[request] = &checkpoint;
  update_pins();
}

void Tiers::unpin_if(const std::function<bool(RequestId, const Checkpoint&)>& chosen) {
  if (std::erase_if(pins_, [&](const auto& pin) { return chosen(pin.first, *pin.second); }) > 0) update_pins();
}

void Tiers::update_pins() {
  for (auto& [id, checkpoint] : tree_->all()) checkpoint.pages.pinned = checkpoint.state.pinned = false;
  for (const auto& [request, last] : pins_) {
    last->state.pinned = true;
    for (Checkpoint* each : chain_to(last)) each->pages.pinned = true;
  }
}

int Tiers::swapped_pages(bool only_in_host) const {
  int count = 0;
  for (const auto& [id, checkpoint] : tree_->all()) {
    for (const Part* part : {&checkpoint.pages, &checkpoint.state}) {
      const bool counts = !only_in_host || part->is_in(Tier::kHost) || part->moving;
      if (part->pinned && !checkpoint.space.windowed && counts) count += part->size;
    }
  }
  return count;
}

int Tiers::room_in(Tier tier) const {
  return pages(tier).available() - (tier == Tier::kHost ? std::max(0, swap_pages_ - swapped_pages(true)) : 0);
}

// ---- Eviction ----

std::vector<Tiers::Candidate> Tiers::candidates(Tier tier) {
  // Among equals, what others build on goes last.
  std::vector<std::tuple<bool, std::int64_t, int, bool, CheckpointId>> order;
  for (const auto& [id, checkpoint] : tree_->all()) {
    for (const bool is_state : {true, false}) {
      const Part& part = is_state ? checkpoint.state : checkpoint.pages;
      if (!part.is_in(tier)) continue;
      order.emplace_back(part.wanted, CheckpointTree::worth(checkpoint, is_state), -checkpoint.length, !is_state, id);
    }
  }
  std::ranges::sort(order);
  std::vector<Candidate> sorted;
  sorted.reserve(order.size());
  for (const auto& [wanted, worth, depth, is_pages, id] : order) sorted.push_back({{id, !is_pages}, worth});
  return sorted;
}

bool Tiers::make_gpu_room(int count, bool spare_wanted) {
  const PageAllocator& gpu = pages(Tier::kGpu);
  if (gpu.available() >= count) return true;
  int leaving = 0;
  for (const Candidate& victim : candidates(Tier::kGpu)) {
    if (gpu.available() + leaving >= count) break;
    const Part* part = find(victim.id);
    if (part == nullptr || std::ranges::all_of(part->in(Tier::kGpu), [&](int page) { return is_used(page); })) continue;
    if (spare_wanted && part->wanted) continue;
    const int size = part->size;
    if (part->moving || rescue(victim)) {
      leaving += size;
    } else if (find(victim.id) != nullptr) {
      evict(victim.id, Tier::kGpu);
    }
  }
  return gpu.available() >= count;
}

bool Tiers::rescue(const Candidate& victim) {
  const Part& part = *find(victim.id);
  if (part.is_in(Tier::kHost)) return false;
  if (transferring_) {  // It is seen to afterwards, if a lower tier could take it.
    return part.pinned || part.size <= pages(Tier::kHost).size() - swap_pages_ ||
           (!part.is_in(Tier::kDisk) && pages(Tier::kDisk).size() > 0);
  }
  if (part.pinned) {
    const int reserved = pages(Tier::kHost).available() - room_in(Tier::kHost);
    if (make_host_room(part.size - reserved)) add_move(victim.id, Tier::kHost);
    return true;
  }
  if (!make_lower_room(Tier::kHost, part.size, victim.worth) || find(victim.id) == nullptr) return false;
  add_move(victim.id, Tier::kHost);
  return true;
}

bool Tiers::make_host_room(int count) { return make_lower_room(Tier::kHost, count, kPinnedWorth); }

bool Tiers::make_lower_room(Tier tier, int count, std::int64_t worth) {
  int room = room_in(tier);
  if (room >= count) return true;
  const int needed = pages(tier).available() + count - room;
  // Host copies of what the GPU holds cost nothing to lose, so they go first.
  std::vector<Candidate> victims = candidates(tier);
  const auto is_spare = [&](const Candidate& each) { return tier == Tier::kHost && find(each.id)->is_in(Tier::kGpu); };
  std::erase_if(victims, [&](const Candidate& each) {
    const Part& part = *find(each.id);
    return part.moving || (part.pinned && tier == Tier::kHost) || (part.wanted && worth < kPinnedWorth) ||
           (each.worth > worth && !is_spare(each));
  });
  std::ranges::stable_partition(victims, is_spare);
  for (const Candidate& victim : victims) room += room_for(*find(victim.id), tier);
  if (room < count) return false;

  for (const Candidate& victim : victims) {
    if (pages(tier).available() >= needed) break;
    if (find(victim.id) != nullptr) evict(victim.id, tier);
  }
  return pages(tier).available() >= needed;
}

void Tiers::evict(PartId id, Tier tier) {
  tree_->note_eviction(*tree_->find(id.checkpoint), id.is_state);
  drop_copy(id, tier);
}

void Tiers::drop_copy(PartId id, Tier tier) {
  free_copy(id, tier);
  Checkpoint& checkpoint = *tree_->find(id.checkpoint);
  const Part& part = *find(id);
  if (part.size > 0 && part.copy_count() == 0 && (!id.is_state || is_useless(checkpoint))) remove(checkpoint);
}

void Tiers::free_copy(PartId id, Tier tier) {
  Part& part = *find(id);
  if (tier == Tier::kDisk && part.is_in(tier)) erase_file(id);
  release(tier, std::exchange(part.in(tier), {}));
}

void Tiers::erase_file(PartId id) { erasures_.push_back({.id = id.checkpoint, .is_state = id.is_state}); }

void Tiers::remove(Checkpoint& checkpoint) {
  Checkpoint* top = &checkpoint;
  while (top->parent != nullptr && is_useless(*top->parent, 1)) top = top->parent;
  remove_subtree(*top);
}

void Tiers::remove_subtree(Checkpoint& checkpoint) {
  for (Checkpoint* child : std::vector(checkpoint.children)) remove_subtree(*child);
  for (const bool is_state : {true, false}) {
    if (find({checkpoint.id, is_state})->pinned) return;
    for (const Tier tier : kTiers) free_copy({checkpoint.id, is_state}, tier);
  }
  tree_->erase(checkpoint);
}

// ---- Moves ----

void Tiers::load(PartId id) { add_move(id, Tier::kGpu); }

void Tiers::back_up(PartId id) {
  const Part* part = find(id);
  if (part != nullptr && part->is_in(Tier::kGpu) && !part->is_in(Tier::kHost) && !is_bound_for(id, Tier::kHost) &&
      room_in(Tier::kHost) >= part->size) {
    add_move(id, Tier::kHost);
  }
}

bool Tiers::is_bound_for(PartId id, Tier tier) const {
  return std::ranges::any_of(moves_, [&](const proto::Move& move) {
    return move.to == tier && move.entry.id == id.checkpoint && move.entry.is_state == id.is_state;
  });
}

void Tiers::save(Checkpoint& checkpoint) {
  std::vector<PartId> chain;
  for (const Checkpoint* each : chain_to(&checkpoint)) chain.push_back({each->id, false});
  chain.push_back({checkpoint.id, true});
  std::vector<PartId> missing;
  int count = 0;
  for (const PartId id : chain) {
    if (find(id)->is_in(Tier::kDisk) || is_bound_for(id, Tier::kDisk)) continue;
    missing.push_back(id);
    count += room_for(*find(id), Tier::kDisk);
  }

  // The chain must not make way for itself.
  std::vector<bool> was_moving;
  for (const PartId id : chain) was_moving.push_back(std::exchange(find(id)->moving, true));
  const bool fits = make_lower_room(Tier::kDisk, count, CheckpointTree::worth(checkpoint, true));
  for (std::size_t i = 0; i < chain.size(); ++i) find(chain[i])->moving = was_moving[i];
  if (!fits) return;
  for (const PartId id : missing) add_move(id, Tier::kDisk);
}

bool Tiers::adopt(PartId id) {
  Part& part = *find(id);
  if (pages(Tier::kDisk).available() < room_for(part, Tier::kDisk)) return false;
  part.in(Tier::kDisk) = allocate(Tier::kDisk, room_for(part, Tier::kDisk));
  return true;
}

void Tiers::add_move(PartId id, Tier to) {
  const Checkpoint& checkpoint = *tree_->find(id.checkpoint);
  Part& part = *find(id);
  const Tier from = part.is_in(Tier::kHost)                    ? Tier::kHost
                    : part.is_in(Tier::kGpu) || part.size == 0 ? Tier::kGpu
                                                               : Tier::kDisk;
  proto::Move move{from, to, part.in(from), allocate(to, room_for(part, to)), {id.checkpoint, id.is_state}};
  if (!id.is_state && (from == Tier::kDisk || to == Tier::kDisk)) {
    move.entry.parent = checkpoint.parent_id();
    move.entry.tokens = checkpoint.tokens;
  }
  for (const int page : move.from_pages) pages(from).retain(page);
  part.moving = true;
  moves_.push_back(std::move(move));
}

std::optional<proto::Copy> Tiers::start_transfer() {
  if (transferring_ || (moves_.empty() && erasures_.empty())) return std::nullopt;
  transferring_ = true;
  return proto::Copy{.moves = moves_, .erasures = std::exchange(erasures_, {})};
}

void Tiers::finish_transfer(const std::vector<int>& failed_moves) {
  transferring_ = false;
  const std::vector<proto::Move> moves = std::exchange(moves_, {});
  for (int i = 0; i < std::ssize(moves); ++i) finish_move(moves[i], std::ranges::count(failed_moves, i) > 0);
  make_host_room(0);  // A part may have lost its pin on the way.
}

void Tiers::finish_move(const proto::Move& move, bool failed) {
  const PartId id{move.entry.id, move.entry.is_state};
  release(move.from, move.from_pages);
  Part* part = find(id);
  if (part != nullptr) part->moving = false;
  if (part != nullptr && !failed) {
    part->in(move.to) = move.to_pages;
    return;
  }
  release(move.to, move.to_pages);
  if (move.to == Tier::kDisk) erase_file(id);  // Some rank may have written its own.
  if (part != nullptr && move.from == Tier::kDisk) drop_copy(id, Tier::kDisk);
}

}  // namespace tandem::engine
