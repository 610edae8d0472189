#include "coordinator/engine/schedule/page_view.hpp"

#include <algorithm>
#include <utility>

#include "common/limits.hpp"
#include "coordinator/engine/schedule/sequence.hpp"

namespace tandem::engine {

PageView::~PageView() {
  for (const int page : pages_) cache_.release(Tier::kGpu, page);
}

void PageView::grow(int page_count) {
  while (std::ssize(pages_) < page_count) pages_.push_back(cache_.allocate(Tier::kGpu));
}

proto::Snapshot PageView::snapshot(std::span<const int> pages) {
  const int length = sequence_.committed = sequence_.checkpoint_length();
  const std::span<const int> tokens = sequence_.transcript.cache_tokens().first(length);
  const Namespace space = sequence_.cache_namespace(is_window());
  return {.slot = sequence_.open.slot,
          .keep = std::exchange(sequence_.keep, 0),
          .length = length,
          .state_pages = cache_.add(tokens, pages, space, sequence_.lineage, sequence_.id),
          .state_tier = is_window() ? Tier::kHost : Tier::kGpu};
}

proto::Restore PageView::restore(std::vector<int> pages, std::vector<int> state_pages, int skipped_pages) const {
  const int length = sequence_.committed;
  return {.open = sequence_.open_command(),
          .length = length,
          .pages = std::move(pages),
          .state_pages = std::move(state_pages),
          .next_token = sequence_.transcript.tokens()[length],
          .rope_offset = sequence_.transcript.pictures().rope_offset(length),
          .state_tier = is_window() ? Tier::kHost : Tier::kGpu,
          .skipped_pages = skipped_pages};
}

Commands DenseView::start(const PrefixCache::Hit& hit, int page_count) {
  if (hit.length == 0) {
    grow(page_count);
    return {sequence_.open_command()};
  }
  PrefixCache::Resumption found = cache_.resume(hit, sequence_.id);
  sequence_.lineage = std::move(found.lineage);
  pages_ = std::move(found.pages);
  grow(page_count);
  std::vector<int> list;
  extend(hit.length + 1, list);
  return {restore(std::move(list), std::move(found.state_pages), 0)};
}

std::optional<Commands> DenseView::checkpoint() {
  if (!cache_.make_room(Tier::kGpu, plan_.state_pages)) return std::nullopt;
  return Commands{snapshot(pages_)};
}

int DenseView::chunk_end() const { return std::min(sequence_.chunk_end(plan_.prefill_chunk), last_cut_); }

int DenseView::reach() const { return (static_cast<int>(pages_.size()) + cache_.free_pages()) * kPageTokens; }

int DenseView::pages_lacking(int tokens) const {
  return std::max(0, pages_for(tokens) - static_cast<int>(pages_.size()));
}

void DenseView::extend(int tokens, std::vector<int>& new_pages) {
  grow(pages_for(tokens));
  while (pages_sent_ < pages_for(tokens)) new_pages.push_back(pages_[pages_sent_++]);
}

}  // namespace tandem::engine
