#include "coordinator/api/json.hpp"

#include <fmt/format.h>

#include <charconv>
#include <cmath>
#include <limits>

#include "coordinator/api/errors.hpp"
#include "coordinator/api/json_parser.hpp"

namespace tandem::api {
namespace {

constexpr std::size_t kMaxDepth = 128;         ///< Copying and printing a value recurse.
constexpr int kMaxMembers = 4096;              ///< Finding a member of an ordered object looks at all the others.
constexpr std::size_t kMaxItems = 1UL << 20U;  ///< Of a list other than token ids. A Field is far larger than `0,`.
constexpr std::size_t kEscapeSize = 6;         ///< \uXXXX
constexpr const char* kBody = "the request's body";

enum class Surrogate : std::uint8_t { kNone, kHigh, kLow };

Surrogate surrogate_at(std::string_view text, std::size_t at) {
  if (at + kEscapeSize > text.size() || text.substr(at, 2) != "\\u") return Surrogate::kNone;
  unsigned unit = 0;
  std::from_chars(text.data() + at + 2, text.data() + at + kEscapeSize, unit, 16);
  if (unit < 0xD800 || unit > 0xDFFF) return Surrogate::kNone;
  return unit < 0xDC00 ? Surrogate::kHigh : Surrogate::kLow;
}

/// Mends the string that opens at `at`, and returns where it closes. Clients that cut text in UTF-16 leave lone
/// surrogates, and replay them in every later request.
std::size_t mend_string(std::string& text, std::size_t at) {
  for (++at; at < text.size() && text[at] != '"'; ++at) {
    if (text[at] != '\\') continue;
    const Surrogate first = surrogate_at(text, at);
    if (first == Surrogate::kHigh && surrogate_at(text, at + kEscapeSize) == Surrogate::kLow) {
      at += kEscapeSize;
    } else if (first != Surrogate::kNone) {
      text.replace(at, kEscapeSize, "\\uFFFD");
    }
    ++at;
  }
  return at;
}

void mend_and_bound(std::string& text) {
  std::vector<int> members;  // Of each object or array that is open.
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') at = mend_string(text, at);
    if (c == '{' || c == '[') members.push_back(0);
    if (members.size() > kMaxDepth) throw BadRequest(kBody, fmt::format("nests deeper than {} levels", kMaxDepth));
    if (members.empty()) continue;
    if (c == ':' && ++members.back() > kMaxMembers) {
      throw BadRequest(kBody, fmt::format("has an object with more than {} members", kMaxMembers));
    }
    if (c == '}' || c == ']') members.pop_back();
  }
}

bool is_whole(const Json& value) { return value.is_number() && std::floor(value.get<double>()) == value.get<double>(); }

bool within(const Json& number, double least, double most) {
  return number.get<double>() >= least && number.get<double>() <= most;
}

Json parse_body(std::string body) {
  if (body.empty()) throw BadRequest(kBody, "is empty; send a JSON object");
  mend_and_bound(body);
  Json value;
  try {
    value = parse_json(body);
  } catch (const Error& error) {
    throw BadRequest(kBody, fmt::format("is not valid JSON: {}", error.what()));
  }
  if (!value.is_object()) throw BadRequest(kBody, "must be a JSON object");
  return value;
}

}  // namespace

Body::Body(std::string text) : json_(parse_body(std::move(text))) {}

Body::~Body() { dismantle(json_); }

Json parse_object(std::string text) {
  try {
    return parse_body(std::move(text));
  } catch (const BadRequest&) {
    return Json::object();
  }
}

std::string to_text(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

Field Field::operator[](std::string_view key) const {
  static const Json absent;
  if (present() && !value_->is_object()) refuse("must be an object");
  const auto member = value_->find(key);
  Field found(member == value_->end() ? absent : *member, fmt::format("{}{}{}", path_, path_.empty() ? "" : ".", key));
  if (reading_ != nullptr) {
    reading_->objects.insert(value_);
    reading_->members.insert(found.value_);
    if (path_.empty()) found.reading_ = reading_;
  }
  return found;
}

std::vector<std::string> Field::unread() const {
  std::vector<std::string> paths;
  if (reading_ == nullptr || !present() || !reading_->objects.contains(value_)) return paths;
  for (const auto& [key, value] : value_->get_ref<const Json::object_t&>()) {
    if (reading_->members.contains(&value)) {
      for (const std::string& inner : Field(value, reading_).unread())
        paths.push_back(fmt::format("{}.{}", key, inner));
    } else if (!value.is_null()) {
      paths.push_back(key);
    }
  }
  return paths;
}

std::vector<Field> Field::one_or_many() const {
  return value_->is_array() || !present() ? items() : std::vector{*this};
}

std::vector<Field> Field::items() const {
  if (present() && !value_->is_array()) refuse("must be an array");
  if (value_->size() > kMaxItems) refuse(fmt::format("must have at most {} items", kMaxItems));
  std::vector<Field> items;
  items.reserve(value_->size());
  for (const Json& item : *value_) items.push_back({item, fmt::format("{}[{}]", path_, items.size())});
  return items;
}

std::optional<bool> Field::boolean() const {
  if (!present()) return std::nullopt;
  if (!value_->is_boolean()) refuse("must be true or false");
  return value_->get<bool>();
}

std::optional<std::string> Field::string() const {
  if (!present()) return std::nullopt;
  return required_string();
}

std::string Field::required_string() const {
  if (!value_->is_string()) refuse("must be a string");
  return value_->get<std::string>();
}

std::optional<float> Field::number(double least, double most) const {
  if (!present()) return std::nullopt;
  if (!value_->is_number() || !within(*value_, least, most)) {
    refuse(fmt::format("must be a number from {} to {}", least, most));
  }
  return value_->get<float>();
}

std::optional<int> Field::integer(int least, int most) const {
  if (!present()) return std::nullopt;
  if (!is_whole(*value_) || !within(*value_, least, most)) {
    refuse(fmt::format("must be a whole number from {} to {}", least, most));
  }
  return value_->get<int>();
}

std::optional<int> Field::saturated_integer(int least) const {
  if (!present()) return std::nullopt;
  if (!is_whole(*value_) || value_->get<double>() < least) {
    refuse(fmt::format("must be a whole number of at least {}", least));
  }
  return static_cast<int>(std::min<double>(value_->get<double>(), std::numeric_limits<int>::max()));
}

std::vector<int> Field::token_ids(int vocabulary_size) const {
  const std::string problem = fmt::format("must be an array of token ids from 0 to {}", vocabulary_size - 1);
  if (!value_->is_array()) refuse(problem);
  std::vector<int> ids;
  ids.reserve(value_->size());
  for (const Json& id : *value_) {
    if (!id.is_number()) refuse(problem);
    // Converted once. With is_whole() and within(), a long prompt's request takes a tenth longer to read.
    const auto number = id.get<double>();
    if (number < 0 || number >= vocabulary_size || static_cast<int>(number) != number) refuse(problem);
    ids.push_back(static_cast<int>(number));
  }
  return ids;
}

void Field::refuse(const std::string& problem) const { throw BadRequest(path_, problem); }

}  // namespace tandem::api
