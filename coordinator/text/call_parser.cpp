#include "coordinator/text/call_parser.hpp"

#include <algorithm>
#include <utility>

#include "coordinator/text/python_literal.hpp"

namespace tandem {
namespace {

using Kind = Block::Kind;

constexpr std::size_t kShortestFence = 3;

char take_byte(Lookahead& ahead) {
  const char c = ahead.rest().front();
  ahead.take({&c, 1});
  return c;
}

}  // namespace

void CallParser::push(std::string_view text, Ending ending, Reply& reply) {
  if (rules_.tools.empty()) return reply.write(Kind::kText, text);
  ending_ = ending;
  unread_ += text;
  std::string_view rest = unread_;
  while (!rest.empty() && state_ != State::kDone) {
    starved_ = false;
    Lookahead ahead(rest, starved_);
    if (state_ == State::kText) {
      read_text(ahead, reply);
    } else if (state_ == State::kAfterCall) {
      read_call_end(ahead);
    } else if (state_ == State::kCall) {
      read_call(ahead, reply);
    } else if (state_ == State::kValueStart) {
      read_value_start(ahead);
    } else if (state_ == State::kValue) {
      read_value(ahead, reply);
    } else {
      read_bound_call(ahead, reply);
    }
    if (must_wait()) break;
    rest = ahead.rest();
  }
  unread_.erase(0, state_ == State::kDone ? unread_.size() : unread_.size() - rest.size());
  if (ending != Ending::kNotYet) finish(reply);
}

void CallParser::finish(Reply& reply) {
  if (state_ == State::kCall && ending_ == Ending::kNatural) close_arguments(reply);
  if (state_ != State::kText || unread_.starts_with(kCallOpen)) return;
  if (!follows_call_ || !unread_.empty()) reply.write(Kind::kText, space_ + unread_);
}

bool CallParser::turn_ends(const Lookahead& ahead) const { return ahead.rest().empty() && ending_ == Ending::kNatural; }

// ---- Text ----

void CallParser::read_text(Lookahead& ahead, Reply& reply) {
  Lookahead call = ahead;
  const std::string_view name = take_call_opening(call);
  if (must_wait()) return;
  if (name.empty()) return add_text(take_byte(ahead), reply);
  ahead = call;
  const auto tool = rules_.tools.find(name);
  parameters_ = tool == rules_.tools.end() ? ParameterTypes() : tool->second;
  values_.clear();
  space_.clear();
  line_.clear();
  reply.begin(Kind::kCall, name);
  const auto reader = rules_.readers.find(name);
  reader_ = reader == rules_.readers.end() ? nullptr : reader->second;
  state_ = reader_ ? State::kBoundCall : State::kCall;
}

/// Returns the tool's name, or nothing if no call opens here.
std::string_view CallParser::take_call_opening(Lookahead& ahead) const {
  if (!ahead.sees("<") || !fence_.empty() || std::ranges::count(line_, '`') % 2 == 1) return {};
  const bool wrapped = ahead.take(kCallOpen);
  if (!wrapped && (!line_.empty() || follows_quoted_wrapper_)) return {};
  const std::string_view name = ahead.skip_space().take_named(kFunctionOpen);
  if (name.empty() || (!wrapped && !rules_.tools.contains(name))) return {};
  ahead.skip_space();
  return ahead.sees(kParameterOpen) || ahead.sees(kFunctionClose) || ahead.sees(kCallClose) ? name : "";
}

void CallParser::add_text(char c, Reply& reply) {
  const bool is_space = kMarkupSpace.find(c) != std::string_view::npos;
  if (c == '\n') {
    track_fence();
    follows_quoted_wrapper_ = line_.ends_with(kCallOpen);
    line_.clear();
  } else if (!is_space || !line_.empty()) {
    line_ += c;
  }
  space_ += c;
  if (is_space) return;
  reply.write(Kind::kText, std::exchange(space_, {}));
  follows_call_ = false;
}

/// Markdown's rules, at the end of a line.
void CallParser::track_fence() {
  if (!line_.starts_with('`') && !line_.starts_with('~')) return;
  const std::size_t run = std::min(line_.find_first_not_of(line_[0]), line_.size());
  if (fence_.empty()) {
    if (run >= kShortestFence && line_.find('`', run) == std::string::npos) fence_ = line_.substr(0, run);
  } else if (line_.starts_with(fence_) && line_.find_first_not_of(kMarkupSpace, run) == std::string::npos) {
    fence_.clear();
  }
}

// ---- Calls ----

/// Stray text between parameters is skipped.
void CallParser::read_call(Lookahead& ahead, Reply& reply) {
  const std::string_view name = ahead.take_named(kParameterOpen);
  const bool closes = name.empty() && (ahead.take(kFunctionClose) || ahead.sees(kCallClose));
  if (must_wait()) return;
  if (closes) {
    close_arguments(reply);
  } else if (name.empty()) {
    take_byte(ahead);
  } else {
    const auto declared = parameters_.find(name);
    value_ = {.name = std::string(name), .type = declared == parameters_.end() ? ParameterType() : declared->second};
    state_ = State::kValueStart;
  }
}

/// Text that the grammar did not take for a call can fail here. That call is never completed.
void CallParser::read_bound_call(Lookahead& ahead, Reply& reply) {
  const char byte = take_byte(ahead);
  if (state_ == State::kBrokenCall) return;
  std::string json;
  const ArgumentProgress progress = reader_(byte, json);
  if (progress == ArgumentProgress::kInvalid) {
    state_ = State::kBrokenCall;
    return;
  }
  if (!json.empty()) reply.write(Kind::kCall, json);
  if (progress == ArgumentProgress::kComplete) end_call(reply);
}

void CallParser::close_arguments(Reply& reply) {
  reply.write(Kind::kCall, values_.empty() ? "{}" : "}");
  end_call(reply);
}

void CallParser::end_call(Reply& reply) {
  reply.end();
  follows_call_ = true;
  state_ = rules_.single_call ? State::kDone : State::kAfterCall;
}

void CallParser::read_call_end(Lookahead& ahead) {
  if (Lookahead wrapper = ahead; wrapper.skip_space().take(kCallClose)) ahead = wrapper;
  if (!must_wait()) state_ = State::kText;
}

// ---- Values ----

/// One newline on each side of a value is framing.
void CallParser::read_value_start(Lookahead& ahead) {
  Lookahead end = ahead;
  if (!take_value_end(end)) ahead.take("\n");
  if (!must_wait()) state_ = State::kValue;
}

void CallParser::read_value(Lookahead& ahead, Reply& reply) {
  Lookahead end = ahead;
  const bool ends = take_value_end(end);
  if (!ends) track_quoted_markup(ahead);
  if (must_wait()) return;
  if (!ends) return add_to_value(take_byte(ahead), reply);
  ahead = end;
  end_value(reply);
}

/// A closing tag counts only if the call's structure goes on after it. It may also be missing.
bool CallParser::take_value_end(Lookahead& ahead) const {
  const bool starts_line = ahead.take("\n");
  if (value_.open_blocks > 0 || (value_.open_inline > 0 && !starts_line)) return false;
  if (ahead.take(kParameterClose)) {
    ahead.skip_space();
    return ahead.sees_named(kParameterOpen) || ahead.sees(kFunctionClose) || ahead.sees(kCallClose) || turn_ends(ahead);
  }
  if (!starts_line) return false;
  Lookahead next = ahead;
  if (next.take(kFunctionClose)) return next.skip_space().sees(kCallClose) || turn_ends(next);
  const std::string name(next.take_named(kParameterOpen));
  return parameters_.contains(name) && name != value_.name && !values_.contains(name);
}

void CallParser::track_quoted_markup(const Lookahead& ahead) {
  if (!ahead.sees("<")) return;
  const bool opens = ahead.sees_named(kParameterOpen) || ahead.sees_named(kFunctionOpen);
  const bool closes = ahead.sees(kParameterClose) || ahead.sees(kFunctionClose);
  if (must_wait()) return;
  const bool starts_line = value_.text.empty() || value_.text.ends_with('\n');
  if (opens) ++(starts_line ? value_.open_blocks : value_.open_inline);
  int& innermost = value_.open_inline > 0 ? value_.open_inline : value_.open_blocks;
  if (closes && innermost > 0) --innermost;
}

void CallParser::add_to_value(char c, Reply& reply) {
  value_.text += c;
  if (c == '\n') value_.open_inline = 0;
  if (value_.streaming) {
    reply.write(Kind::kCall, escape_json({&c, 1}));
  } else if (value_.type.is_string(value_.text) && !values_.contains(value_.name)) {
    value_.streaming = true;
    write_name(reply);
    reply.write(Kind::kCall, '"' + escape_json(value_.text));
  }
}

void CallParser::write_name(Reply& reply) const {
  reply.write(Kind::kCall, (values_.empty() ? "{\"" : ",\"") + escape_json(value_.name) + "\":");
}

/// A parameter that is repeated with another value is written again, and JSON's readers take the later one.
void CallParser::end_value(Reply& reply) {
  const auto earlier = values_.find(value_.name);
  if (value_.streaming) {
    reply.write(Kind::kCall, "\"");
  } else if (earlier == values_.end() || earlier->second != value_.text) {
    write_name(reply);
    reply.write(Kind::kCall, value_.type.to_json(value_.text));
  }
  values_[value_.name] = std::move(value_.text);
  state_ = State::kCall;
}

}  // namespace tandem
