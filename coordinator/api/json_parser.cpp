#include "coordinator/api/json_parser.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <boost/json/basic_parser_impl.hpp>
#include <boost/json/src.hpp>
#include <charconv>
#include <cmath>
#include <limits>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "common/byte_order_mark.hpp"
#include "common/error.hpp"

namespace tandem::api {
namespace {

using Failure = boost::system::error_code;
using Piece = boost::json::string_view;

/// The handler of Boost.JSON's parser, which reads several times as fast as Json's own. The members of all open
/// objects wait on one stack, and move into their object when it closes.
class TreeBuilder {
 public:
  // NOLINTBEGIN(readability-identifier-naming): the parser looks for these names.
  static constexpr std::size_t max_object_size = std::numeric_limits<std::size_t>::max();
  static constexpr std::size_t max_array_size = max_object_size;
  static constexpr std::size_t max_key_size = max_object_size;
  static constexpr std::size_t max_string_size = max_object_size;
  // NOLINTEND(readability-identifier-naming)

  TreeBuilder() = default;
  TreeBuilder(const TreeBuilder&) = delete;
  TreeBuilder& operator=(const TreeBuilder&) = delete;
  ~TreeBuilder() {
    for (Json& value : values_) dismantle(value);
  }

  static bool on_document_begin(Failure& /*failure*/) { return true; }
  static bool on_document_end(Failure& /*failure*/) { return true; }
  static bool on_comment_part(Piece /*text*/, Failure& /*failure*/) { return true; }
  static bool on_comment(Piece /*text*/, Failure& /*failure*/) { return true; }
  /// The parser has all the text at once, so numbers come whole.
  static bool on_number_part(Piece /*source*/, Failure& /*failure*/) { return true; }

  bool on_null(Failure& /*failure*/) { return add(nullptr); }
  bool on_bool(bool value, Failure& /*failure*/) { return add(value); }
  bool on_uint64(std::uint64_t value, Piece /*source*/, Failure& /*failure*/) { return add(value); }
  bool on_int64(std::int64_t value, Piece source, Failure& /*failure*/) {
    return source.starts_with('-') ? add(value) : add(static_cast<std::uint64_t>(value));
  }

  /// The parser's own `value` may be off in its last digits. It stands only where it is zero or infinite.
  bool on_double(double value, Piece source, Failure& failure) {
    std::from_chars(source.data(), source.data() + source.size(), value);
    if (std::isfinite(value)) return add(value);
    failure = boost::json::error::exponent_overflow;
    return false;
  }

  bool on_string_part(Piece part, std::size_t /*size*/, Failure& /*failure*/) { return append(part); }
  bool on_string(Piece part, std::size_t /*size*/, Failure& /*failure*/) { return add(finish_text(part)); }
  bool on_key_part(Piece part, std::size_t /*size*/, Failure& /*failure*/) { return append(part); }
  bool on_key(Piece part, std::size_t /*size*/, Failure& /*failure*/) {
    keys_.push_back(finish_text(part));
    return true;
  }

  bool on_array_begin(Failure& /*failure*/) { return open(Json::array()); }
  bool on_array_end(std::size_t /*count*/, Failure& /*failure*/) { return close(); }
  bool on_object_begin(Failure& /*failure*/) { return open(Json::object()); }

  /// A repeated key keeps its first place and its last value.
  bool on_object_end(std::size_t count, Failure& /*failure*/) {
    const std::size_t first = values_.size() - count;
    Json::object_t& members = *open_.back().object;
    members.reserve(count);
    std::map<std::string_view, Json*> places;
    for (std::size_t index = 0; index < count; ++index) {
      const std::string& name = keys_[keys_.size() - count + index];
      Json*& place = places[name];
      if (place == nullptr) place = &members.emplace_back(name, nullptr).second;
      dismantle(*place);
      *place = std::move(values_[first + index]);
    }
    keys_.resize(keys_.size() - count);
    values_.resize(first);
    return close();
  }

  Json take() { return std::move(values_.front()); }

 private:
  /// Both point at memory that stays in place when a Json moves.
  struct Container {
    Json::array_t* items;    ///< Where its values go.
    Json::object_t* object;  ///< Null for an array.
  };

  template <typename Value>
  bool add(Value&& value) {
    open_.back().items->emplace_back(std::forward<Value>(value));
    return true;
  }

  bool append(Piece part) {
    text_.append(part.data(), part.size());
    return true;
  }

  std::string finish_text(Piece last_part) {
    append(last_part);
    return std::exchange(text_, {});
  }

  bool open(Json empty) {
    Json& added = open_.back().items->emplace_back(std::move(empty));
    open_.push_back({added.is_array() ? added.get_ptr<Json::array_t*>() : &values_, added.get_ptr<Json::object_t*>()});
    return true;
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  Json::array_t values_;  ///< The document, then the members.
  std::string text_;      ///< The parts so far of a string or a key.
  std::vector<std::string> keys_;
  std::vector<Container> open_{{&values_, nullptr}};
};

/// The parser calls most faults a syntax error, so this names the byte that it stopped at.
std::string describe(const Failure& failure, std::string_view text, std::size_t at) {
  if (failure == boost::json::error::incomplete) return "it ends before a string, an array or an object is closed";
  const std::string_view before = text.substr(0, at);
  const std::string place =
      fmt::format("at line {}, column {}", std::ranges::count(before, '\n') + 1, at - (before.rfind('\n') + 1) + 1);
  if (failure == boost::json::error::exponent_overflow) return "a number is too large " + place;
  const unsigned char byte = at < text.size() ? text[at] : ' ';
  if (byte < ' ') return fmt::format("the control character U+{:04X} {} must be escaped in a string", byte, place);
  if (byte > '~') return fmt::format("the byte 0x{:02X} {} is not UTF-8, or is outside a string", byte, place);
  return fmt::format("unexpected '{:c}' {}", byte, place);
}

}  // namespace

Json parse_json(std::string_view text) {
  text = without_byte_order_mark(text);
  boost::json::parse_options options;
  options.max_depth = std::numeric_limits<int>::max();
  boost::json::basic_parser<TreeBuilder> parser(options);
  Failure failure;
  const std::size_t used = parser.write_some(/*more=*/false, text.data(), text.size(), failure);
  // A client in C may send the zero that ends its string.
  if (failure || (used < text.size() && text[used] != '\0')) throw Error(describe(failure, text, used));
  return parser.handler().take();
}

void dismantle(Json& value) noexcept {
  if (!value.is_structured()) return;
  for (Json& child : value) dismantle(child);
  value.clear();
}

}  // namespace tandem::api
