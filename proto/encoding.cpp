#include "proto/encoding.hpp"

#include <boost/pfr/core.hpp>
#include <nlohmann/json.hpp>
#include <type_traits>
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

std::size_t size_within(const json& packed, std::string_view bytes) {
  const auto size = packed.get<std::size_t>();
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
    const json packed = json::from_msgpack(bytes, /*strict=*/false);
    if (packed.at(0).get<int>() != kVersion) {
      throw Error("tandem and tandem-worker speak different protocol versions; install both from the same build");
    }
    Message message;
    packed.at(1).get_to(message.step);
    const std::string_view trailer = bytes.substr(bytes.size() - size_within(packed.at(4), bytes));
    unpack_body(packed.at(2).get<std::size_t>(), packed.at(3), trailer, message.body);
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
