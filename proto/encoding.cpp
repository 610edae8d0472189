#include "proto/encoding.hpp"

#include <boost/pfr/core.hpp>
#include <nlohmann/json.hpp>
#include <type_traits>
#include <utility>
#include <variant>

#include "common/error.hpp"

namespace tandem::proto {
namespace {

using nlohmann::json;

template <typename T>
constexpr bool kIsVector = false;
template <typename T>
constexpr bool kIsVector<std::vector<T>> = true;

/// Byte arrays follow the MessagePack document, which holds only their sizes: parsing a picture's pixels would take as
/// long as encoding it.
using Bytes = std::vector<std::uint8_t>;

/// A struct becomes the array of its fields, so a new field needs no code here.
template <typename T>
json pack(const T& value, std::string& trailer) {
  if constexpr (std::is_same_v<T, Bytes>) {
    trailer.append(reinterpret_cast<const char*>(value.data()), value.size());
    return value.size();
  } else if constexpr (kIsVector<T>) {
    json::array_t items;
    items.reserve(value.size());
    for (const auto& item : value) items.push_back(pack(item, trailer));
    return items;
  } else if constexpr (std::is_aggregate_v<T>) {
    json::array_t fields;
    fields.reserve(boost::pfr::tuple_size_v<T>);
    boost::pfr::for_each_field(value, [&](const auto& field) { fields.push_back(pack(field, trailer)); });
    return fields;
  } else {
    return value;
  }
}

/// Takes the events of nlohmann's parser. Its own builder has no limit on depth, and so could overflow the stack.
class Builder {
 public:
  json take() { return std::move(open_.front().at(0)); }

  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_unsigned(std::uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }

  bool start_array(std::size_t /*size*/) {
    open_.emplace_back();
    return open_.size() <= kMaxDepth;
  }

  bool end_array() {
    json::array_t items = std::move(open_.back());
    open_.pop_back();
    return add(std::move(items));
  }

  // No message holds these.
  static bool null() { return false; }
  static bool binary(json::binary_t& /*value*/) { return false; }
  static bool start_object(std::size_t /*size*/) { return false; }
  static bool key(std::string& /*name*/) { return false; }
  static bool end_object() { return false; }
  static bool parse_error(std::size_t /*offset*/, const std::string& /*token*/, const json::exception& /*error*/) {
    return false;
  }

 private:
  static constexpr std::size_t kMaxDepth = 16;

  bool add(json value) {
    open_.back().push_back(std::move(value));
    return true;
  }

  std::vector<json::array_t> open_ = std::vector<json::array_t>(1);  ///< The first holds the document.
};

/// The document at the start of `bytes`.
json parse(std::string_view bytes) {
  Builder builder;
  if (!json::sax_parse(bytes, &builder, json::input_format_t::msgpack, /*strict=*/false))
    throw Error("a message is damaged");
  return builder.take();
}

/// json's own get() would wrap a large number round into a valid one.
template <typename Int>
Int to_integer(const json& packed) {
  const bool fits = packed.is_number_unsigned()
                        ? std::in_range<Int>(packed.get<std::uint64_t>())
                        : packed.is_number_integer() && std::in_range<Int>(packed.get<std::int64_t>());
  if (!fits) throw Error("a message has a number that does not fit its field");
  return packed.get<Int>();
}

std::size_t size_within(const json& packed, std::string_view bytes) {
  const auto size = to_integer<std::size_t>(packed);
  if (size > bytes.size()) throw Error("a message is cut short");
  return size;
}

template <typename T>
void unpack(const json& packed, std::string_view& trailer, T& value) {
  if constexpr (std::is_same_v<T, Bytes>) {
    const auto* first = reinterpret_cast<const std::uint8_t*>(trailer.data());
    value.assign(first, first + size_within(packed, trailer));
    trailer.remove_prefix(value.size());
  } else if constexpr (kIsVector<T>) {
    const auto& items = packed.get_ref<const json::array_t&>();
    value.reserve(items.size());
    for (const json& item : items) unpack(item, trailer, value.emplace_back());
  } else if constexpr (std::is_aggregate_v<T>) {
    if (packed.size() != boost::pfr::tuple_size_v<T>) throw Error("a message has the wrong number of fields");
    boost::pfr::for_each_field(value,
                               [&](auto& field, std::size_t index) { unpack(packed.at(index), trailer, field); });
  } else if constexpr (std::is_enum_v<T>) {
    value = static_cast<T>(to_integer<std::underlying_type_t<T>>(packed));
  } else if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
    value = to_integer<T>(packed);
  } else {
    packed.get_to(value);
  }
}

template <std::size_t Index = 0, typename Body>
void unpack_body(std::size_t type, const json& packed, std::string_view trailer, Body& body) {
  if constexpr (Index == std::variant_size_v<Body>) {
    throw Error("a message is of an unknown type");
  } else if (type == Index) {
    unpack(packed, trailer, body.template emplace<Index>());
  } else {
    unpack_body<Index + 1>(type, packed, trailer, body);
  }
}

template <typename Message>
std::string encode_message(const Message& message) {
  std::string trailer;
  json packed = json::array({kVersion, message.step, message.body.index()});
  packed.push_back(std::visit([&](const auto& body) { return pack(body, trailer); }, message.body));
  packed.push_back(trailer.size());
  std::string bytes;
  json::to_msgpack(packed, bytes);
  return bytes += trailer;
}

template <typename Message>
Message decode_message(std::string_view bytes) {
  try {
    const json packed = parse(bytes);
    if (to_integer<int>(packed.at(0)) != kVersion) {
      throw Error("tandem and tandem-worker speak different protocol versions; install both from the same build");
    }
    Message message;
    message.step = to_integer<std::uint64_t>(packed.at(1));
    const std::string_view trailer = bytes.substr(bytes.size() - size_within(packed.at(4), bytes));
    unpack_body(to_integer<std::size_t>(packed.at(2)), packed.at(3), trailer, message.body);
    return message;
  } catch (const json::exception& error) {
    throw Error(std::string("a message is damaged: ") + error.what());
  }
}

}  // namespace

std::string encode(const Command& command) { return encode_message(command); }
std::string encode(const Reply& reply) { return encode_message(reply); }

Command decode_command(std::string_view bytes) { return decode_message<Command>(bytes); }
Reply decode_reply(std::string_view bytes) { return decode_message<Reply>(bytes); }

std::uint64_t digest(const std::vector<SequenceResult>& sequences) {
  // FNV-1a, a word at a time.
  std::uint64_t hash = 0xcbf29ce484222325;
  const auto add = [&](auto word) { hash = (hash ^ static_cast<std::uint32_t>(word)) * 0x100000001b3; };
  for (const SequenceResult& sequence : sequences) {
    add(sequence.drafts.size());
    for (const int draft : sequence.drafts) add(draft);
    add(sequence.samples.size());
    for (const Sample& sample : sequence.samples) add(sample.token);
  }
  return hash;
}

}  // namespace tandem::proto
