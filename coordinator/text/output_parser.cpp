#include "coordinator/text/output_parser.hpp"

#include <algorithm>

namespace tandem {

void OutputParser::push(std::string_view text) {
  const ReasoningSplitter::Delta delta = splitter_.push(text);
  add_reasoning(delta.reasoning);
  if (splitter_.in_reasoning()) return;
  release_reasoning(held_.size());
  calls_.push(delta.content, Ending::kNotYet, reply_);
}

void OutputParser::finish(Ending ending) {
  add_reasoning(splitter_.finish().reasoning);
  if (ending == Ending::kNatural && holds_only_calls()) {
    calls_.push(held_, ending, reply_);
  } else {
    release_reasoning(held_.size());
    calls_.push("", ending, reply_);
  }
  if (!calls_.in_call()) reply_.end();
}

void OutputParser::add_reasoning(std::string_view text) {
  if (calls_.rules().tools.empty()) return reply_.write(Block::Kind::kReasoning, text);
  held_ += text;
  while (scanned_ < held_.size()) {
    bool starved = false;
    Lookahead ahead(std::string_view(held_).substr(scanned_), starved);
    if (holds_call_) {
      const bool abandoned = ahead.take(kCallClose) && !ahead.skip_space().sees(kCallOpen);
      if (starved) return;
      holds_call_ = !abandoned;
    } else if (reply_.blocks().empty() || ahead.sees("\n")) {
      holds_call_ = ahead.skip_space().sees(kCallOpen);
      if (starved) return;
    }
    ++scanned_;
    if (!holds_call_) release_reasoning(scanned_);
  }
}

void OutputParser::release_reasoning(std::size_t size) {
  reply_.write(Block::Kind::kReasoning, std::string_view(held_).substr(0, size));
  held_.erase(0, size);
  scanned_ = 0;
  holds_call_ = false;
}

bool OutputParser::holds_only_calls() const {
  if (!holds_call_) return false;
  Reply trial;
  CallParser(calls_.rules()).push(held_, Ending::kNatural, trial);
  const auto is_call = [](const Block& block) { return block.kind == Block::Kind::kCall && block.complete; };
  return !trial.blocks().empty() && std::ranges::all_of(trial.blocks(), is_call);
}

}  // namespace tandem
