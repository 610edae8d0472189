#include "coordinator/engine/cache/checkpoint_tree.hpp"

#include <algorithm>
#include <ranges>

#include "common/limits.hpp"

namespace tandem::engine {
namespace {

/// Evicting a shorter conversation leaves the clock alone, so no number of title requests ages a long one.
constexpr int kSideRequestTokens = 2048;

}  // namespace

Checkpoint& CheckpointTree::add(CheckpointId id, Checkpoint* parent, std::span<const int> tokens, Namespace space) {
  const int start = parent != nullptr ? parent->length : 0;
  Checkpoint& added = checkpoints_[id];
  added.id = id;
  added.parent = parent;
  added.space = space;
  added.length = start + static_cast<int>(tokens.size());
  added.tokens.assign(tokens.begin(), tokens.end());
  added.pages.size = added.length / kPageTokens - start / kPageTokens;
  if (parent != nullptr) parent->children.push_back(&added);
  if (parent != nullptr && parent->space == space) {
    added.place = indexes_[space].insert(parent->place, tokens, id);
  } else {
    std::vector<int> all;
    for (const Checkpoint* each : chain_to(&added)) all.insert(all.end(), each->tokens.begin(), each->tokens.end());
    added.place = indexes_[space].insert(nullptr, all, id);
  }
  return added;
}

void CheckpointTree::erase(Checkpoint& checkpoint) {
  if (checkpoint.parent != nullptr) std::erase(checkpoint.parent->children, &checkpoint);
  RadixTree::erase(checkpoint.place, checkpoint.id);
  if (indexes_.at(checkpoint.space).empty()) indexes_.erase(checkpoint.space);
  checkpoints_.erase(CheckpointId{checkpoint.id});
}

Checkpoint* CheckpointTree::find(CheckpointId id) {
  const auto found = checkpoints_.find(id);
  return found == checkpoints_.end() ? nullptr : &found->second;
}

CheckpointTree::Match CheckpointTree::match(std::span<const int> tokens, Namespace space) {
  if (!indexes_.contains(space)) return {};
  const RadixTree::Match match = indexes_[space].match(tokens);
  for (const CheckpointId id : std::views::reverse(match.ids)) {
    if (Checkpoint* checkpoint = find(id); checkpoint->has_state()) return {checkpoint, match.shared};
  }
  return {nullptr, match.shared};
}

void CheckpointTree::touch(Checkpoint& checkpoint, RequestId request) const {
  checkpoint.state_use = {request, clock_};
  for (Checkpoint* each = &checkpoint; each != nullptr; each = each->parent) {
    each->last_request = request;
    each->pages_worth = std::max(each->pages_worth, clock_ + checkpoint.length);
  }
}

bool CheckpointTree::is_current(const Checkpoint& checkpoint) {
  const Checkpoint& fork =
      checkpoint.parent != nullptr && checkpoint.children.empty() ? *checkpoint.parent : checkpoint;
  return checkpoint.state_use.request == fork.last_request;
}

std::int64_t CheckpointTree::worth(const Checkpoint& checkpoint, bool of_state) {
  if (!of_state && !checkpoint.children.empty()) return checkpoint.pages_worth;
  // The next turn needs a current state. Any other only saves the way from the state before it.
  const Checkpoint* fallback = is_current(checkpoint) ? nullptr : checkpoint.parent;
  while (fallback != nullptr && !fallback->has_state()) fallback = fallback->parent;
  return checkpoint.state_use.clock + checkpoint.length - (fallback != nullptr ? fallback->length : 0);
}

void CheckpointTree::note_eviction(const Checkpoint& checkpoint, bool of_state) {
  if (checkpoint.length >= kSideRequestTokens) clock_ = std::max(clock_, worth(checkpoint, of_state));
}

std::vector<Checkpoint*> chain_to(Checkpoint* last) {
  std::vector<Checkpoint*> chain;
  for (; last != nullptr; last = last->parent) chain.push_back(last);
  std::ranges::reverse(chain);
  return chain;
}

}  // namespace tandem::engine
