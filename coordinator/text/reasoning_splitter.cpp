#include "coordinator/text/reasoning_splitter.hpp"

#include <algorithm>
#include <utility>

#include "coordinator/text/markup.hpp"

namespace tandem {
namespace {

/// Where the closing tag begins, or as much of it as `text` ends with; otherwise the end.
std::size_t possible_tag(std::string_view text) {
  if (const std::size_t at = text.find(kThinkClose); at != std::string_view::npos) return at;
  std::size_t length = std::min(text.size(), kThinkClose.size());
  while (!text.ends_with(kThinkClose.substr(0, length))) --length;
  return text.size() - length;
}

}  // namespace

ReasoningSplitter::ReasoningSplitter(bool starts_in_reasoning)
    : state_(starts_in_reasoning ? State::kBeforeReasoning : State::kContent) {}

ReasoningSplitter::Delta ReasoningSplitter::push(std::string_view text) {
  held_ += text;
  Delta delta;
  if (state_ == State::kBeforeReasoning) skip_newlines(State::kReasoning);
  if (state_ == State::kReasoning) delta.reasoning = take_reasoning();
  if (state_ == State::kBeforeContent) skip_newlines(State::kContent);
  if (state_ == State::kContent) delta.content = std::exchange(held_, {});
  return delta;
}

ReasoningSplitter::Delta ReasoningSplitter::finish() { return {.reasoning = std::exchange(held_, {}), .content = {}}; }

void ReasoningSplitter::skip_newlines(State next) {
  held_.erase(0, held_.find_first_not_of('\n'));
  if (!held_.empty()) state_ = next;
}

std::string ReasoningSplitter::take_reasoning() {
  const std::size_t tag = possible_tag(held_);
  std::size_t end = tag;
  while (end > 0 && held_[end - 1] == '\n') --end;
  std::string reasoning = held_.substr(0, end);
  const bool closed = held_.size() - tag >= kThinkClose.size();
  held_.erase(0, closed ? tag + kThinkClose.size() : end);
  if (closed) state_ = State::kBeforeContent;
  return reasoning;
}

}  // namespace tandem
