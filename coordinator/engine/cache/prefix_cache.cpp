#include "coordinator/engine/cache/prefix_cache.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <ranges>
#include <utility>

#include "common/limits.hpp"

namespace tandem::engine {
namespace {

/// A state is as large as thousands of tokens' pages. To spare the disk, one is written only if it gains this many.
constexpr int kDiskGainTokens = 512;
/// In a large pool, room for this many states is kept free, so that a turn waits for no eviction.
constexpr int kHeadroomStates = 3;
constexpr int kLargePoolStates = 16;

/// Where a sequence of that namespace saves and finds its checkpoints.
Tier home_of(Namespace space) { return space.windowed ? Tier::kHost : Tier::kGpu; }

Tier fastest_tier(const Part& part) {
  if (part.size == 0 || part.is_in(Tier::kGpu)) return Tier::kGpu;
  return part.is_in(Tier::kHost) ? Tier::kHost : Tier::kDisk;
}

}  // namespace

PrefixCache::PrefixCache(const plan::MemoryPlan& plan, CheckpointId first_id)
    : capacity_(plan.pages),
      state_pages_(plan.state_pages),
      most_swapped_pages_(plan.host_pages + plan.swap_pages - plan.window.host_pages),
      has_host_tier_(plan.host_pages > 0),
      next_id_(first_id),
      tiers_(plan, tree_) {}

void PrefixCache::adopt(const std::vector<std::vector<proto::DiskEntry>>& by_rank) {
  std::map<std::pair<CheckpointId, bool>, std::size_t> unclaimed;  // With the number of ranks that have each.
  std::multimap<CheckpointId, const proto::DiskEntry*> by_parent;
  for (const std::vector<proto::DiskEntry>& entries : by_rank) {
    for (const proto::DiskEntry& entry : entries) {
      const bool is_whole = ++unclaimed[{entry.id, entry.is_state}] == by_rank.size();
      if (is_whole && !entry.is_state) by_parent.emplace(entry.parent, &entry);
    }
  }
  const auto claim = [&](CheckpointId id, bool is_state) {
    const auto entry = unclaimed.find({id, is_state});
    if (entry == unclaimed.end() || entry->second < by_rank.size() || !tiers_.adopt({id, is_state})) return false;
    unclaimed.erase(entry);
    return true;
  };
  // Descendants claim room before a state does, so under a lowered limit a conversation keeps its end.
  const std::function<void(Checkpoint*)> add_children = [&](Checkpoint* parent) {
    const auto [first, last] = by_parent.equal_range(parent != nullptr ? parent->id : 0);
    for (const auto& [parent_id, entry] : std::ranges::subrange(first, last)) {
      Checkpoint& checkpoint = tree_.add(entry->id, parent, entry->tokens, {});
      checkpoint.state.size = state_pages_;
      if (claim(checkpoint.id, false)) {
        add_children(&checkpoint);
        if (claim(checkpoint.id, true)) tree_.touch(checkpoint, 0);
      }
      if (tiers_.is_useless(checkpoint)) tiers_.remove_subtree(checkpoint);
    }
  };
  add_children(nullptr);
  for (const auto& [entry, ranks] : unclaimed) tiers_.erase_file({entry.first, entry.second});
}

void PrefixCache::clear(const plan::MemoryPlan& plan) {
  tree_ = {};
  tiers_ = Tiers(plan, tree_);
  wanted_.clear();
  not_backed_up_.clear();
}

// ---- Sequences ----

int PrefixCache::free_pages() const { return std::min(room(), tiers_.pages(Tier::kGpu).available()); }

bool PrefixCache::make_room(Tier tier, int count) {
  return tier == Tier::kGpu ? tiers_.make_gpu_room(count, false) : tiers_.make_host_room(count);
}

int PrefixCache::allocate(Tier tier) {
  const int page = tiers_.pages(tier).allocate();
  retain(tier, page);
  tiers_.pages(tier).release(page);
  return page;
}

void PrefixCache::retain(Tier tier, int page) {
  tier == Tier::kGpu ? tiers_.use(page) : tiers_.pages(tier).retain(page);
}

void PrefixCache::release(Tier tier, int page) {
  tier == Tier::kGpu ? tiers_.stop_using(page) : tiers_.pages(tier).release(page);
}

PrefixCache::Hit PrefixCache::find(std::span<const int> prompt, Namespace space) {
  const auto [checkpoint, shared] = tree_.match(prompt.first(prompt.size() - 1), space);
  if (checkpoint == nullptr) return {.shared = shared};
  Hit hit{.checkpoint = checkpoint->id, .length = checkpoint->length, .shared = shared, .windowed = space.windowed};
  hit.tier = fastest_tier(checkpoint->state);
  for (const Checkpoint* each = checkpoint; each != nullptr; each = each->parent) {
    for (const int page : each->pages.in(Tier::kGpu)) hit.used_pages += tiers_.is_used(page) ? 1 : 0;
    hit.tier = std::max(hit.tier, fastest_tier(each->pages));
  }
  return hit;
}

void PrefixCache::want(Checkpoint* checkpoint) {
  for (const CheckpointId id : std::exchange(wanted_, {})) {
    if (Checkpoint* each = tree_.find(id)) each->pages.wanted = each->state.wanted = false;
  }
  for (Checkpoint* each : chain_to(checkpoint)) {
    each->pages.wanted = true;
    each->state.wanted = each == checkpoint;
    wanted_.push_back(each->id);
  }
}

bool PrefixCache::prepare(const Hit& hit, int own_pages) {
  Checkpoint* checkpoint = tree_.find(hit.checkpoint);
  want(checkpoint);
  std::vector<PartId> missing;
  int count = own_pages;
  const auto need = [&](const Part& part, PartId id) {
    if (hit.windowed || part.size == 0 || part.is_in(Tier::kGpu)) return;
    missing.push_back(id);
    count += part.size;
  };
  for (const Checkpoint* each : chain_to(checkpoint)) need(each->pages, {each->id, false});
  if (checkpoint != nullptr) need(checkpoint->state, {checkpoint->id, true});

  if (!missing.empty() && transferring()) return false;
  if (!tiers_.make_gpu_room(count, true)) return false;
  // A swapped sequence that left the GPU just now may have pushed the hit out of host memory.
  checkpoint = tree_.find(hit.checkpoint);
  if (hit.checkpoint != 0 && (checkpoint == nullptr || !checkpoint->has_state())) return false;
  for (const PartId id : missing) tiers_.load(id);
  return missing.empty();
}

PrefixCache::Resumption PrefixCache::resume(const Hit& hit, RequestId request) {
  Checkpoint& checkpoint = *tree_.find(hit.checkpoint);
  const Tier tier = home_of(checkpoint.space);
  Resumption resumption{.lineage = wanted_, .pages = {}, .state_pages = checkpoint.state.in(tier)};
  for (const Checkpoint* each : chain_to(&checkpoint)) {
    std::ranges::copy(each->pages.in(tier), std::back_inserter(resumption.pages));
  }
  for (const int page : resumption.pages) retain(tier, page);
  tree_.touch(checkpoint, request);
  if (hit.windowed) tiers_.pin(request, checkpoint);
  want_nothing();
  return resumption;
}

// ---- Checkpoints ----

bool PrefixCache::refresh(std::span<const int> tokens, Namespace space, RequestId request) {
  Checkpoint* deepest = tree_.match(tokens, space).checkpoint;
  if (deepest == nullptr || deepest->length != std::ssize(tokens)) return false;
  tree_.touch(*deepest, request);
  return true;
}

std::vector<int> PrefixCache::add(std::span<const int> tokens, std::span<const int> pages, Namespace space,
                                  Lineage& lineage, RequestId request) {
  while (!lineage.empty() && tree_.find(lineage.back()) == nullptr) lineage.pop_back();
  Checkpoint* parent = lineage.empty() ? nullptr : tree_.find(lineage.back());
  const int start = parent != nullptr ? parent->length : 0;
  const Tier tier = home_of(space);
  Checkpoint& checkpoint = tree_.add(next_id_++, parent, tokens.subspan(start), space);
  checkpoint.creator = request;
  for (const int page : pages.subspan(start / kPageTokens, checkpoint.pages.size)) {
    tiers_.pages(tier).retain(page);
    checkpoint.pages.in(tier).push_back(page);
  }
  checkpoint.state.size = state_pages_;
  checkpoint.state.in(tier) = tiers_.allocate(tier, state_pages_);
  tree_.touch(checkpoint, request);
  lineage.push_back(checkpoint.id);
  space == Namespace{} ? not_backed_up_.push_back(checkpoint.id) : tiers_.pin(request, checkpoint);
  return checkpoint.state.in(tier);
}

bool PrefixCache::can_swap(int length, const Lineage& lineage) {
  int pages = tiers_.swapped_pages(false) + length / kPageTokens + state_pages_;
  for (const CheckpointId id : lineage) {
    if (const Checkpoint* each = tree_.find(id); each != nullptr && each->pages.pinned) pages -= each->pages.size;
  }
  return pages <= most_swapped_pages_;
}

void PrefixCache::unpin_windows() {
  tiers_.unpin_if([](RequestId /*holder*/, const Checkpoint& pinned) { return pinned.space.windowed; });
}

void PrefixCache::forget(RequestId request, bool failed) {
  tiers_.unpin_if([&](RequestId holder, const Checkpoint& /*pinned*/) { return holder == request; });
  std::vector<CheckpointId> doomed;
  for (const auto& [id, each] : tree_.all()) {
    if ((failed ? each.creator : each.space.owner) == request || tiers_.is_useless(each)) doomed.push_back(id);
  }
  for (const CheckpointId id : doomed) {
    if (Checkpoint* checkpoint = tree_.find(id)) tiers_.remove(*checkpoint);
  }
  tiers_.make_host_room(0);  // What a swap shared with the cache leaves the memory that is reserved for swaps.
}

// ---- The lower tiers ----

void PrefixCache::save_everything() {
  saving_everything_ = true;
  for (const auto& [id, checkpoint] : tree_.all()) {
    if (checkpoint.space == Namespace{} && CheckpointTree::is_current(checkpoint)) not_backed_up_.push_back(id);
  }
}

bool PrefixCache::is_worth_saving(const Checkpoint& checkpoint) const {
  if (!checkpoint.has_state() || tiers_.pages(Tier::kDisk).size() == 0) return false;
  const Checkpoint* saved = checkpoint.parent;
  while (saved != nullptr && !saved->state.is_in(Tier::kDisk)) saved = saved->parent;
  return saving_everything_ || checkpoint.length - (saved != nullptr ? saved->length : 0) >= kDiskGainTokens;
}

void PrefixCache::back_up() {
  if (transferring() || not_backed_up_.empty()) return;
  for (const CheckpointId id : std::exchange(not_backed_up_, {})) {
    if (!saving_everything_) {
      for (const bool is_state : {false, true}) tiers_.back_up({id, is_state});
    }
    if (Checkpoint* checkpoint = tree_.find(id); checkpoint != nullptr && is_worth_saving(*checkpoint)) {
      tiers_.save(*checkpoint);
    }
  }
  if (has_host_tier_ && room() >= kLargePoolStates * state_pages_) {
    tiers_.make_gpu_room(kHeadroomStates * state_pages_, true);
  }
}

int PrefixCache::cached_pages(Tier tier) const {
  const PageAllocator& pages = tiers_.pages(tier);
  return pages.size() - pages.available() - (tier == Tier::kGpu ? tiers_.used() : 0);
}

int PrefixCache::windowed_pages() {
  std::size_t pages = 0;
  for (const auto& [id, each] : tree_.all()) {
    if (each.space.windowed) pages += each.pages.in(Tier::kHost).size() + each.state.in(Tier::kHost).size();
  }
  return static_cast<int>(pages);
}

bool PrefixCache::balances() {
  return tiers_.used() == 0 && tiers_.swapped_pages(false) == 0 && std::ranges::all_of(kTiers, [&](Tier tier) {
           std::vector<int> holders(tiers_.pages(tier).size());
           for (const auto& [id, checkpoint] : tree_.all()) {
             for (const int page : checkpoint.pages.in(tier)) ++holders[page];
             for (const int page : checkpoint.state.in(tier)) ++holders[page];
           }
           return holders == tiers_.pages(tier).holders();
         });
}

}  // namespace tandem::engine
