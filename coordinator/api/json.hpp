// Reading a request's JSON so that every complaint names its field.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace tandem::api {

/// Keeps the client's key order, which shows in the prompt's tool definitions.
using Json = nlohmann::ordered_json;

/// The object in `text`, or an empty one if it would not pass as a Body.
Json parse_object(std::string text);

/// Compact, with U+FFFD for invalid UTF-8.
std::string to_text(const Json& value);

/// Which members of a body, and of the objects directly in it, have been asked for.
struct Reading {
  std::set<const Json*> objects;
  std::set<const Json*> members;
};

/// A value inside a request's body. Null counts as absent, and so does any member of an absent object.
/// The typed readers give nothing for an absent value, and throw BadRequest for one of another type or out of range.
class Field {
 public:
  explicit Field(const Json& body, Reading* reading = nullptr) : value_(&body), reading_(reading) {}

  Field operator[](std::string_view key) const;
  [[nodiscard]] std::vector<Field> items() const;
  /// The items of an array, or else the one value.
  [[nodiscard]] std::vector<Field> one_or_many() const;
  /// The paths of the members that nothing has asked for so far. Only a Body keeps track.
  [[nodiscard]] std::vector<std::string> unread() const;

  [[nodiscard]] bool present() const { return !value_->is_null(); }
  [[nodiscard]] const Json& json() const { return *value_; }
  /// Such as "messages[0].content".
  [[nodiscard]] const std::string& path() const { return path_; }

  [[nodiscard]] std::optional<bool> boolean() const;
  [[nodiscard]] std::optional<std::string> string() const;
  [[nodiscard]] std::string required_string() const;
  /// Empty unless it is a string.
  [[nodiscard]] std::string string_or_empty() const { return value_->is_string() ? required_string() : ""; }
  [[nodiscard]] std::optional<float> number(double least, double most) const;
  [[nodiscard]] std::optional<int> integer(int least, int most) const;
  /// Any whole number from `least` on; those beyond an int become the largest one.
  [[nodiscard]] std::optional<int> saturated_integer(int least) const;
  /// Required.
  [[nodiscard]] std::vector<int> token_ids(int vocabulary_size) const;

  /// Throws BadRequest. `problem` reads on from the field's name.
  [[noreturn]] void refuse(const std::string& problem) const;

 private:
  static constexpr std::size_t kMaxPathBytes = 100;  ///< Each item of a list has a copy.

  Field(const Json& value, std::string_view path) : value_(&value), path_(path.substr(0, kMaxPathBytes)) {}

  const Json* value_;
  std::string path_;
  Reading* reading_ = nullptr;
};

/// A request's parsed body.
class Body {
 public:
  /// Throws BadRequest unless `text` is a JSON object of bounded depth and width. Lone surrogates become U+FFFD.
  explicit Body(std::string text);
  Body(const Body&) = delete;
  Body& operator=(const Body&) = delete;
  ~Body();

  [[nodiscard]] Field root() { return Field(json_, &reading_); }

 private:
  Json json_;
  Reading reading_;
};

inline bool is_streamed(const Field& body) { return body["stream"].boolean().value_or(false); }

}  // namespace tandem::api
