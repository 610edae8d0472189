#include "coordinator/text/stop_matcher.hpp"

#include <algorithm>
#include <utility>

#include "coordinator/text/markup.hpp"
#include "coordinator/text/utf8.hpp"

namespace tandem {

StopMatcher::Search::Search(std::string stop) : text(std::move(stop)), fallback(text.size()) {
  for (std::size_t i = 1; i < text.size(); ++i) {
    advance(text[i]);
    fallback[i] = progress;
  }
  progress = 0;
}

void StopMatcher::Search::advance(char byte) {
  while (progress > 0 && text[progress] != byte) progress = fallback[progress - 1];
  if (text[progress] == byte) ++progress;
}

StopMatcher::StopMatcher(const std::vector<std::string>& stops, bool starts_in_reasoning)
    : place_(starts_in_reasoning ? Place::kReasoning : Place::kAnswer), reasoning_end_(std::string(kThinkClose)) {
  for (const std::string& stop : stops) {
    if (!stop.empty()) searches_.emplace_back(to_valid_utf8(stop));
  }
}

std::string StopMatcher::push(std::string_view bytes) {
  if (stopped()) return {};
  partial_character_ += bytes;
  const std::size_t whole = partial_character_.size() - incomplete_utf8_tail(partial_character_);
  const std::string text = to_valid_utf8(std::string_view(partial_character_).substr(0, whole));
  partial_character_.erase(0, whole);
  return scan(text);
}

std::string StopMatcher::finish() {
  if (stopped()) return {};
  const std::string text = scan(to_valid_utf8(std::exchange(partial_character_, {})));
  for (Search& search : searches_) search.progress = 0;
  return text + std::exchange(held_, {});
}

bool StopMatcher::reaches_answer(char byte) {
  if (place_ == Place::kReasoning) {
    reasoning_end_.advance(byte);
    if (reasoning_end_.progress == kThinkClose.size()) place_ = Place::kBeforeAnswer;
  } else if (byte != '\n') {
    place_ = Place::kAnswer;
  }
  return place_ == Place::kAnswer;
}

std::string StopMatcher::scan(std::string_view text) {
  for (const char byte : text) {
    held_ += byte;
    if (!reaches_answer(byte)) continue;
    for (Search& search : searches_) {
      search.advance(byte);
      if (search.progress == search.text.size() && search.progress > matched_.size()) matched_ = search.text;
    }
    if (stopped()) return held_.substr(0, held_.size() - matched_.size());
  }
  std::size_t uncertain = 0;
  for (const Search& search : searches_) uncertain = std::max(uncertain, search.progress);
  std::string released = held_.substr(0, held_.size() - uncertain);
  held_.erase(0, released.size());
  return released;
}

}  // namespace tandem
