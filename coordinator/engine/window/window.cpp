#include "coordinator/engine/window/window.hpp"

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

int context_for(std::span<const int> prompt, const cluster::MemoryPlan& plan, const Vocabulary& vocabulary) {
  const bool has_window = plan.window.pages >= fixed_pages(prompt, vocabulary) + plan.window.recent_pages;
  return has_window ? plan.max_context : std::min(plan.max_context, plan.pages * kPageTokens);
}

Window::Window(const cluster::MemoryPlan& plan, const Vocabulary& vocabulary,
               std::deque<cluster::CommandBody>& commands)
    : plan_(plan.window), vocabulary_(&vocabulary), commands_(&commands), archive_(plan) {}

int Window::find(const Sequence& sequence) const {
  return archive_.find(sequence.transcript.keys(), owner_of(sequence));
}

void Window::park(Sequence& sequence) {
  // An empty conversation, whatever the archive holds: no mark leaves a token of one key to read.
  archive_.open(sequence.transcript.keys().first(1), owner_of(sequence));
  view_.resize(sequence.pages_sent);
  std::iota(view_.begin(), view_.end(), 0);
  mark(sequence);
}

void Window::start(Sequence& sequence) {
  archive_.open(sequence.transcript.keys(), owner_of(sequence));
  sequence.windowed = true;
  sequence.transcript.note_window(0);
  view_.clear();
  retrieved_.clear();
  fixed_pages_ = fixed_pages(sequence.transcript.tokens().first(sequence.transcript.prompt_length()), *vocabulary_);
  sequence.prefilled = sequence.committed = sequence.last_checkpoint = archive_.last_mark().length;
  question_ = question_start(sequence);
  resume(sequence, sequence.prefilled + 1);
}

void Window::close(Sequence& sequence) {
  const int length = sequence.checkpoint_length();
  if (!sequence.uses_cache || sequence.transcript.failed()) {
    archive_.forget_open();
  } else if (length < sequence.transcript.length() && length >= sequence.last_checkpoint + kLeastEndGain) {
    mark(sequence);
  }
}

// ---- Prefill and retrieval ----

int Window::question_start(const Sequence& sequence) const {
  const std::span<const int> prompt = sequence.transcript.tokens();
  const int earliest = std::max(sequence.prefilled, sequence.to_read - std::min(kProbeTokens, plan_.chunk));
  int start = std::max(earliest, sequence.to_read - kOpenerTokens);
  while (start > earliest && prompt[start] != vocabulary_->message_start) --start;
  return start;
}

int Window::retrieval_budget() const {
  return std::min(plan_.retrieved_pages, plan_.pages - fixed_pages_ - plan_.recent_pages);
}

int Window::prepare_chunk(Sequence& sequence) {
  if (sequence.prefilled >= sequence.last_checkpoint + kMarkInterval) mark(sequence);
  const int end = std::min(sequence.prefilled + plan_.chunk, question_ > 0 ? question_ : sequence.to_read);
  slide(sequence, std::min(end + 1, sequence.least_tokens()));
  return end;
}

std::optional<proto::Prefill> Window::start_probe(Sequence& sequence) {
  if (sequence.prefilled != question_) return std::nullopt;
  question_ = 0;
  if (sequence.last_checkpoint < sequence.prefilled) mark(sequence);
  // The pages that stay in view whatever is chosen need no rating.
  const int end = pages_for(sequence.least_tokens()) - (plan_.pages - fixed_pages_ - retrieval_budget());
  if (retrieval_budget() == 0 || end <= fixed_pages_) return std::nullopt;

  slide(sequence, sequence.least_tokens());
  const std::span<const int> question = sequence.transcript.tokens().subspan(sequence.prefilled);
  return proto::Prefill{.slot = sequence.open.slot,
                        .position = sequence.prefilled,
                        .tokens = {question.begin(), question.end()},
                        .new_pages = {},
                        .pages_to_rate = {archive_.pages().begin() + fixed_pages_, archive_.pages().begin() + end}};
}

void Window::finish_probe(Sequence& sequence, std::span<const float> ratings) {
  std::vector<float> by_keys(ratings.size());
  std::ranges::transform(ratings, by_keys.begin(), [](float rating) { return std::isfinite(rating) ? rating : 0; });
  const std::vector<float> by_wording =
      rate_by_wording(sequence.transcript.keys(), sequence.prefilled, fixed_pages_, static_cast<int>(ratings.size()));
  retrieved_ = choose_pages(by_wording, by_keys, retrieval_budget());
  for (int& page : retrieved_) page += fixed_pages_;
  sequence.transcript.note_window(static_cast<int>(retrieved_.size()) * kPageTokens);
  resume(sequence, sequence.least_tokens());
}

// ---- Pages ----

std::vector<proto::PageCopy> Window::store(const Sequence& sequence, int length) {
  std::vector<proto::PageCopy> stores;
  for (int page = static_cast<int>(archive_.pages().size()); page < length / kPageTokens; ++page) {
    stores.push_back({sequence.pages[std::ranges::lower_bound(view_, page) - view_.begin()], archive_.add_page()});
  }
  return stores;
}

void Window::mark(Sequence& sequence) {
  const int length = sequence.last_checkpoint = sequence.checkpoint_length();
  commands_->emplace_back(proto::Shuttle{store(sequence, length), {}});
  commands_->emplace_back(
      proto::Checkpoint{.slot = sequence.open.slot,
                        .keep = length - sequence.committed,
                        .length = length,
                        .state_pages = archive_.add_mark(sequence.transcript.keys().first(length)).state_pages,
                        .state_tier = proto::Tier::kHost});
}

std::vector<int> Window::arrange(Sequence& sequence, int tokens) {
  std::vector<int> wanted(fixed_pages_);
  std::iota(wanted.begin(), wanted.end(), 0);
  wanted.insert(wanted.end(), retrieved_.begin(), retrieved_.end());
  const int end = pages_for(tokens);
  const int first_recent = std::max(wanted.back() + 1, end - (plan_.pages - static_cast<int>(wanted.size())));
  for (int page = first_recent; page < end; ++page) wanted.push_back(page);

  proto::Shuttle shuttle{store(sequence, sequence.checkpoint_length()), {}};
  std::vector<int> spare;
  for (std::size_t i = 0; i < sequence.pages.size(); ++i) {
    if (i >= view_.size() || !std::ranges::binary_search(wanted, view_[i])) spare.push_back(sequence.pages[i]);
  }
  std::vector<int> list;
  for (const int page : wanted) {
    if (const auto held = std::ranges::lower_bound(view_, page); held != view_.end() && *held == page) {
      list.push_back(sequence.pages[held - view_.begin()]);
      continue;
    }
    list.push_back(spare.back());
    spare.pop_back();
    if (page < std::ssize(archive_.pages())) shuttle.loads.push_back({list.back(), archive_.pages()[page]});
  }
  commands_->emplace_back(std::move(shuttle));
  view_ = std::move(wanted);
  sequence.pages = list;
  sequence.pages.insert(sequence.pages.end(), spare.begin(), spare.end());
  return list;
}

void Window::slide(Sequence& sequence, int tokens) {
  if (pages_for(tokens) <= view_.back() + 1) return;
  std::vector<int> list = arrange(sequence, tokens);
  commands_->emplace_back(proto::Repage{sequence.open.slot, std::move(list), skipped_pages()});
}

void Window::resume(Sequence& sequence, int tokens) {
  std::vector<int> list = arrange(sequence, tokens);
  const Archive::Mark& from = archive_.last_mark();
  commands_->emplace_back(proto::Resume{.open = sequence.open_command(),
                                        .length = from.length,
                                        .pages = std::move(list),
                                        .state_pages = from.state_pages,
                                        .next_token = sequence.transcript.tokens()[from.length],
                                        .rope_offset = sequence.transcript.pictures().rope_offset(from.length),
                                        .state_tier = proto::Tier::kHost,
                                        .skipped_pages = skipped_pages()});
}

}  // namespace tandem::engine
