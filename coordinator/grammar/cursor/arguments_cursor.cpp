#include "coordinator/grammar/cursor/arguments_cursor.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "coordinator/text/markup.hpp"
#include "coordinator/text/python_literal.hpp"

namespace tandem::grammar {
namespace {

/// What ends a value. The template's way is known early, so that a missing argument is noticed before </function> can
/// pass for text. The others need a whole tag after them, since values may hold XML.
constexpr std::array<std::string_view, 5> kValueEnds = {"\n</parameter>\n<",
                                                        "</parameter>\n<parameter=", "</parameter>\n</function>",
                                                        "</parameter><parameter=", "</parameter></function>"};

bool begins_value_end(std::string_view text) {
  return std::ranges::any_of(kValueEnds, [&](std::string_view end) { return end.starts_with(text); });
}

/// Of the beginning of a value's end, the part that belongs to the next tag.
std::string_view next_tag_in(std::string_view end) {
  const std::size_t closed = end.find('>');
  return end.substr(std::min(closed == end.npos ? closed : end.find('<', closed), end.size()));
}

bool write(JsonCursor& cursor, std::string_view text, std::string* json = nullptr) {
  if (json != nullptr) *json += text;
  return std::ranges::all_of(text, [&](char byte) { return cursor.push(byte); });
}

}  // namespace

ArgumentsCursor::ArgumentsCursor(const Options& root) : object_(JsonCursor(root, JsonCursor::Spelling::kJsonOrPython)) {
  object_->push('{');
}

bool ArgumentsCursor::takes_plain_text() const {
  return held_.empty() && with_string_ && with_string_->takes_plain_text();
}

void ArgumentsCursor::steer() {
  if (object_) object_->steer();
  if (with_string_) with_string_->steer();
}

std::size_t ArgumentsCursor::cost() const {
  return (object_ ? object_->cost() : 0) + (with_string_ ? with_string_->cost() : 0);
}

bool ArgumentsCursor::push(char byte, std::string* json) {
  switch (phase_) {
    case Phase::kTag:
      return push_tag(byte, json);
    case Phase::kName:
      return push_name(byte, json);
    case Phase::kAfterName:
      phase_ = Phase::kValue;
      return byte == '\n' || push_value(byte, json);
    case Phase::kValue:
      return push_value(byte, json);
    case Phase::kComplete:
      break;
  }
  return false;
}

/// The second byte tells a parameter from the end.
bool ArgumentsCursor::push_tag(char byte, std::string* json) {
  held_ += byte;
  const bool opens = kParameterOpen.starts_with(held_);
  if (!opens && !kFunctionClose.starts_with(held_)) return false;
  if (held_.size() == 2 && !write(*object_, !opens ? "}" : is_first_ ? "\"" : ",\"")) return false;
  if (held_ != kParameterOpen && held_ != kFunctionClose) return true;
  if (json != nullptr) json->append(is_first_ ? "{" : opens ? "," : "").append(opens ? "\"" : "}");
  phase_ = opens ? Phase::kName : Phase::kComplete;
  is_first_ = false;
  held_.clear();
  return true;
}

bool ArgumentsCursor::push_name(char byte, std::string* json) {
  if (byte != '>') return byte != '\n' && write(*object_, escape_json({&byte, 1}), json);
  if (!write(*object_, "\":", json)) return false;
  with_string_ = object_;
  if (!with_string_->push('"')) with_string_.reset();
  phase_ = Phase::kAfterName;
  is_streaming_ = false;
  quoted_ = {};
  return true;
}

bool ArgumentsCursor::push_value(char byte, std::string* json) {
  if (held_.empty() && quoted_.blocks + (byte == '\n' ? 0 : quoted_.in_line) > 0) {
    if (ArgumentsCursor(*this).add_to_value({&byte, 1}, nullptr)) return add_to_value({&byte, 1}, json);
    quoted_ = {};  // The value has no room for the closing tag.
  }
  held_ += byte;
  if (!begins_value_end(held_)) {
    const std::string text = std::exchange(held_, {});
    const std::string_view rest = std::string_view(text).substr(1);
    return add_to_value({text.data(), 1}, json) &&
           std::ranges::all_of(rest, [&](char next) { return push(next, json); });
  }
  const std::string following(next_tag_in(held_));
  if (std::ranges::count(kValueEnds, held_) > 0) return end_value(following, json);
  return ArgumentsCursor(*this).add_to_value(held_, nullptr) || ArgumentsCursor(*this).end_value(following, nullptr);
}

bool ArgumentsCursor::add_to_value(std::string_view text, std::string* json) {
  for (const char byte : text) {
    quoted_.push(byte);
    // Directly in the object, these would begin a string in quotes or reach beyond the value.
    const bool is_foreign =
        object_ && object_->depth() == 1 && std::string_view("\"',} \t\r\n").find(byte) != text.npos;
    if (object_ && (is_foreign || !object_->push(byte))) object_.reset();
  }
  if (with_string_ && !write(*with_string_, escape_json(text))) with_string_.reset();
  if (json != nullptr) {
    value_ += text;
    if (!object_)
      json->append(std::exchange(is_streaming_, true) ? "" : "\"").append(escape_json(std::exchange(value_, {})));
  }
  return object_ || with_string_;
}

bool ArgumentsCursor::end_value(std::string_view following, std::string* json) {
  const bool is_literal = object_ && object_->depth() == 1 && object_->end_value();
  if (!is_literal) {
    if (!with_string_ || !with_string_->push('"')) return false;
    object_ = with_string_;
  }
  if (json != nullptr) {
    *json += is_literal ? python::literal_to_json(value_).value_or("null")
                        : (is_streaming_ ? "" : "\"") + escape_json(value_) + '"';
  }
  with_string_.reset();
  value_.clear();
  held_.clear();
  phase_ = Phase::kTag;
  return std::ranges::all_of(following, [&](char byte) { return push(byte, json); });
}

void ArgumentsCursor::QuotedMarkup::push(char byte) {
  if (!tag.empty() || byte == '<') {
    if (byte == '<' && !tag.empty()) starts_line = false;
    tag = byte == '<' ? "<" : tag + byte;
    if (tag == kParameterOpen) ++(starts_line ? blocks : in_line);
    int& innermost = in_line > 0 ? in_line : blocks;
    if (tag == kParameterClose && innermost > 0) --innermost;
    if (kParameterOpen.starts_with(tag) || kParameterClose.starts_with(tag)) return;
    tag.clear();
  }
  starts_line = byte == '\n';
  if (starts_line) in_line = 0;
}

}  // namespace tandem::grammar
