#include "coordinator/engine/window/window_view.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>
#include <utility>

#include "common/limits.hpp"
#include "coordinator/engine/window/retrieval.hpp"

namespace tandem::engine {
namespace {

constexpr int kProbeTokens = 96;
/// A long prompt gets a checkpoint about this often.
constexpr int kCheckpointInterval = 65536;
/// The reply's opener, which does not count as the last message, is shorter than this.
constexpr int kOpenerTokens = 16;

bool opens_with_system_message(std::span<const int> prompt, const Vocabulary& vocabulary) {
  constexpr std::string_view kRole = "system\n";
  if (prompt[0] != vocabulary.message_start) return false;
  std::string text;
  for (std::size_t i = 1; i < prompt.size() && text.size() < kRole.size(); ++i)
    text += vocabulary.token_bytes[prompt[i]];
  return text.starts_with(kRole);
}

}  // namespace

int fixed_pages(std::span<const int> prompt, const Vocabulary& vocabulary) {
  if (!opens_with_system_message(prompt, vocabulary)) return 1;
  return pages_for(static_cast<int>(std::ranges::find(prompt.subspan(1), vocabulary.message_start) - prompt.begin()));
}

int context_for(std::span<const int> prompt, const plan::MemoryPlan& plan, const Vocabulary& vocabulary) {
  const bool has_window = plan.window.pages >= fixed_pages(prompt, vocabulary) + plan.window.recent_pages;
  return has_window ? plan.max_context : std::min(plan.max_context, plan.pages * kPageTokens);
}

WindowView::WindowView(Sequence& sequence, PrefixCache& cache, const plan::MemoryPlan& plan,
                       const Vocabulary& vocabulary)
    : PageView(sequence, cache),
      plan_(plan.window),
      state_size_(plan.state_pages),
      vocabulary_(vocabulary),
      fixed_pages_(fixed_pages(sequence.transcript.tokens().first(sequence.transcript.prompt_length()), vocabulary)) {
  cache.unpin_windows();
  if (sequence.view) sequence.view->pass_pages_to(*this);
  in_view_.resize(pages_.size());
  std::iota(in_view_.begin(), in_view_.end(), 0);
  sequence.lineage.clear();
}

WindowView::~WindowView() {
  for (const int page : host_pages_) cache_.release(Tier::kHost, page);
}

Commands WindowView::start(const PrefixCache::Hit& hit, int page_count) {
  PrefixCache::Resumption found = cache_.resume(hit, sequence_.id);
  sequence_.lineage = std::move(found.lineage);
  host_pages_ = std::move(found.pages);
  state_pages_ = std::move(found.state_pages);
  grow(page_count);
  sequence_.transcript.note_window(0);

  question_ = question_start();
  const int interval = round_up(kCheckpointInterval, plan_.chunk);
  for (int length = hit.length; length < question_;) {
    length = std::min(length + interval, question_);
    sequence_.checkpoints.push_back(length);
  }
  return rewind(hit.length + 1);
}

std::optional<Commands> WindowView::checkpoint() {
  if (!make_host_room(state_size_)) return std::nullopt;
  proto::Copy copy = store();
  proto::Snapshot saved = snapshot(host_pages_);
  state_pages_ = saved.state_pages;
  return Commands{std::move(copy), std::move(saved)};
}

// ---- Retrieval ----

int WindowView::question_start() const {
  const std::span<const int> prompt = sequence_.transcript.tokens();
  const int earliest = std::max(sequence_.prefilled, sequence_.to_read - std::min(kProbeTokens, plan_.chunk));
  int start = std::max(earliest, sequence_.to_read - kOpenerTokens);
  while (start > earliest && prompt[start] != vocabulary_.message_start) --start;
  return start;
}

int WindowView::retrieval_budget() const {
  return std::min(plan_.retrieved_pages, plan_.pages - fixed_pages_ - plan_.recent_pages);
}

std::vector<int> WindowView::pages_to_rate() const {
  // The pages that stay in view whatever is chosen need no rating.
  const int end = pages_for(sequence_.least_tokens()) - (plan_.pages - fixed_pages_ - retrieval_budget());
  if (sequence_.prefilled != question_ || retrieval_budget() == 0 || end <= fixed_pages_) return {};
  return {host_pages_.begin() + fixed_pages_, host_pages_.begin() + end};
}

Commands WindowView::retrieve(std::span<const float> ratings) {
  Transcript& transcript = sequence_.transcript;
  std::vector<float> by_keys(ratings.size());
  std::ranges::transform(ratings, by_keys.begin(), [](float rating) { return std::isfinite(rating) ? rating : 0; });
  const std::vector<float> by_wording = rate_by_wording(transcript.cache_tokens(), std::exchange(question_, 0),
                                                        fixed_pages_, static_cast<int>(ratings.size()));
  retrieved_ = choose_pages(by_wording, by_keys, retrieval_budget());
  for (int& page : retrieved_) page += fixed_pages_;
  transcript.note_window(static_cast<int>(retrieved_.size()) * kPageTokens);
  return rewind(sequence_.least_tokens());
}

// ---- Pages ----

int WindowView::reach() const { return (in_view_.back() + 1) * kPageTokens; }

std::vector<int> WindowView::page_list() const { return {pages_.begin(), pages_.begin() + std::ssize(in_view_)}; }

std::optional<int> WindowView::find(int index) const {
  const auto held = std::ranges::lower_bound(in_view_, index);
  if (held == in_view_.end() || *held != index) return std::nullopt;
  return pages_[held - in_view_.begin()];
}

bool WindowView::make_host_room(int extra_pages) {
  const int whole_pages = sequence_.checkpoint_length() / kPageTokens;
  return cache_.make_room(Tier::kHost, whole_pages - static_cast<int>(host_pages_.size()) + extra_pages);
}

proto::Copy WindowView::store() {
  proto::Move move{.from = Tier::kGpu, .to = Tier::kHost, .with_mean_keys = true};
  for (int index = static_cast<int>(host_pages_.size()); index < sequence_.checkpoint_length() / kPageTokens; ++index) {
    move.from_pages.push_back(find(index).value());
    move.to_pages.push_back(host_pages_.emplace_back(cache_.allocate(Tier::kHost)));
  }
  return {.moves = {std::move(move)}, .wait = true};
}

proto::Copy WindowView::arrange(int tokens) {
  std::vector<int> wanted(fixed_pages_);
  std::iota(wanted.begin(), wanted.end(), 0);
  wanted.insert(wanted.end(), retrieved_.begin(), retrieved_.end());
  const int end = pages_for(tokens);
  const int first_recent = std::max(wanted.back() + 1, end - (plan_.pages - static_cast<int>(wanted.size())));
  for (int index = first_recent; index < end; ++index) wanted.push_back(index);

  proto::Copy copy = store();
  proto::Move& load = copy.moves.emplace_back(proto::Move{.from = Tier::kHost, .to = Tier::kGpu});
  std::vector<int> spare;
  for (std::size_t i = 0; i < pages_.size(); ++i) {
    if (i >= in_view_.size() || !std::ranges::binary_search(wanted, in_view_[i])) spare.push_back(pages_[i]);
  }
  std::vector<int> list;
  for (const int index : wanted) {
    if (const std::optional<int> page = find(index)) {
      list.push_back(*page);
      continue;
    }
    list.push_back(spare.back());
    spare.pop_back();
    if (index >= std::ssize(host_pages_)) continue;
    load.from_pages.push_back(host_pages_[index]);
    load.to_pages.push_back(list.back());
  }
  in_view_ = std::move(wanted);
  pages_ = std::move(list);
  pages_.insert(pages_.end(), spare.begin(), spare.end());
  return copy;
}

std::optional<Commands> WindowView::slide() {
  // Drafts stop at the window's end, so it slides at the same token whichever of them were accepted.
  const int least = sequence_.least_tokens();
  const int tokens = sequence_.phase == Phase::kPrefill ? std::min(chunk_end() + 1, least) : least;
  if (tokens <= reach()) return Commands{};
  if (!make_host_room(0)) return std::nullopt;
  proto::Copy copy = arrange(tokens);
  return Commands{std::move(copy), proto::Repage{sequence_.open.slot, page_list(), skipped_pages()}};
}

Commands WindowView::rewind(int tokens) {
  proto::Copy copy = arrange(tokens);
  return {std::move(copy), restore(page_list(), state_pages_, skipped_pages())};
}

}  // namespace tandem::engine
