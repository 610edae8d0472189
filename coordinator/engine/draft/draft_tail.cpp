#include "coordinator/engine/draft/draft_tail.hpp"

#include <algorithm>
#include <utility>

namespace tandem::engine {

std::vector<bool> mark_tokens(std::span<const int> vocabulary) {
  std::vector<bool> marks(vocabulary.empty() ? 0 : std::ranges::max(vocabulary) + 1);
  for (const int token : vocabulary) marks[token] = true;
  return marks;
}

void DraftTail::add(std::span<const int> tokens) {
  for (const int token : tokens) {
    if (is_in_head(token)) continue;
    if (const auto found = index_.find(token); found != index_.end()) {
      entries_.splice(entries_.begin(), entries_, found->second);
      continue;
    }
    int place = static_cast<int>(entries_.size());
    if (place == places_) {
      place = entries_.back().place;
      index_.erase(entries_.back().token);
      entries_.pop_back();
    }
    entries_.push_front({place, token});
    index_[token] = entries_.begin();
    changes_[place] = token;
  }
}

proto::TailUpdate DraftTail::take_update() {
  proto::TailUpdate update{.empties = std::exchange(is_new_, false)};
  for (const auto& [place, token] : std::exchange(changes_, {})) update.tokens.push_back({place, token});
  return update;
}

}  // namespace tandem::engine
