#include "coordinator/grammar/cursor/reply_cursor.hpp"

#include "coordinator/text/markup.hpp"

namespace tandem::grammar {
namespace {

constexpr std::string_view kCallOpening = "<tool_call>\n<function=";
constexpr std::string_view kCallClosing = "\n</tool_call>";
constexpr std::size_t kMaxLineBreaks = 2;

}  // namespace

ReplyCursor::ReplyCursor(const Grammar& grammar) : grammar_(&grammar), phase_(Phase::kReasoning) {
  if (grammar.starts_in_reasoning) return;
  enter(grammar.allows_text ? Phase::kText : Phase::kBeforeAnswer);
  if (!grammar.allows_text) text_.assign(kMaxLineBreaks, '\n');  // The prompt has them.
}

bool ReplyCursor::can_end() const {
  if (grammar_->allows_text) return phase_ != Phase::kReasoning && phase_ != Phase::kArguments;
  return phase_ == Phase::kJson ? json_->is_complete() : phase_ == Phase::kAfterCall;
}

bool ReplyCursor::takes_plain_text() const {
  if (phase_ == Phase::kReasoning || phase_ == Phase::kText) return text_.empty();
  return json_ ? json_->takes_plain_text() : arguments_ && arguments_->takes_plain_text();
}

void ReplyCursor::steer() {
  is_steered_ = true;
  if (json_) json_->steer();
  if (arguments_) arguments_->steer();
}

std::size_t ReplyCursor::cost() const { return json_ ? json_->cost() : arguments_ ? arguments_->cost() : 1; }

void ReplyCursor::enter(Phase phase) {
  phase_ = phase;
  text_.clear();
}

bool ReplyCursor::push(char byte) {
  switch (phase_) {
    case Phase::kReasoning:
      if (completes(kThinkClose, byte)) enter(grammar_->allows_text ? Phase::kText : Phase::kBeforeAnswer);
      return true;
    case Phase::kBeforeAnswer:
      return begin_answer(byte);
    case Phase::kJson:
      return json_->push(byte);
    case Phase::kText:
      return push_text(byte);
    case Phase::kCallOpening:
      return spell(kCallOpening, byte, Phase::kToolName);
    case Phase::kToolName:
      return push_tool_name(byte);
    case Phase::kBeforeArguments:
      return begin_arguments(byte);
    case Phase::kArguments:
      if (!arguments_->push(byte)) return false;
      if (!arguments_->is_complete()) return true;
      arguments_.reset();
      enter(grammar_->allows_text ? Phase::kText : Phase::kCallClosing);
      return true;
    case Phase::kCallClosing:
      return spell(kCallClosing, byte, Phase::kAfterCall);
    case Phase::kAfterCall:
      enter(Phase::kCallOpening);
      return byte == '\n' && !grammar_->single_call;
  }
  return false;
}

bool ReplyCursor::completes(std::string_view tag, char byte) {
  if (byte == '<') text_.clear();
  text_ += byte;
  if (!tag.starts_with(text_)) text_.clear();
  return text_ == tag;
}

bool ReplyCursor::spell(std::string_view text, char byte, Phase next) {
  text_ += byte;
  if (text_ != text) return text.starts_with(text_);
  enter(next);
  return true;
}

bool ReplyCursor::begin_answer(char byte) {
  if (byte == '\n') return (text_ += byte).size() <= kMaxLineBreaks;
  if (byte == '<') {
    enter(Phase::kCallOpening);
    return !grammar_->tools.empty() && push(byte);
  }
  if (!grammar_->json) return false;
  enter(Phase::kJson);
  json_.emplace(grammar_->json->root());
  if (is_steered_) json_->steer();
  return json_->push(byte);
}

/// Every call that the reply's parser could find has the function's tag, so that is where binding starts.
bool ReplyCursor::push_text(char byte) {
  if (grammar_->tools.empty()) return grammar_->allows_other_tools || !completes(kCallOpen, byte);
  if (completes(kFunctionOpen, byte)) enter(Phase::kToolName);
  return true;
}

bool ReplyCursor::push_tool_name(char byte) {
  if (const auto tool = grammar_->tools.find(text_); byte == '>' && tool != grammar_->tools.end()) {
    tool_ = &tool->second;
    enter(grammar_->allows_text && !tool_->is_bound ? Phase::kText : Phase::kBeforeArguments);
    return true;
  }
  text_ += byte;
  const auto tool = grammar_->tools.lower_bound(text_);
  if (tool != grammar_->tools.end() && tool->first.starts_with(text_)) return true;
  enter(Phase::kText);
  return grammar_->allows_other_tools && push(byte);
}

/// In text, a function's tag that no other tag follows is only a mention.
bool ReplyCursor::begin_arguments(char byte) {
  if (!grammar_->allows_text && text_.empty()) return (text_ += byte) == "\n";
  if (byte != '<') {
    if (kMarkupSpace.find(byte) == kMarkupSpace.npos) enter(Phase::kText);
    return grammar_->allows_text;
  }
  enter(Phase::kArguments);
  arguments_.emplace(tool_->arguments->root());
  if (is_steered_) arguments_->steer();
  return arguments_->push(byte);
}

}  // namespace tandem::grammar
