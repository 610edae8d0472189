#include "coordinator/text/python_text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <utility>

namespace tandem::python {
namespace {

using Json = nlohmann::json;

constexpr auto kSpaces = std::to_array<std::string_view>(
    {" ",      "\t",     "\n",     "\v",     "\f",     "\r",     "\x1C",   "\x1D",   "\x1E",   "\x1F",
     "\u0085", "\u00A0", "\u1680", "\u2000", "\u2001", "\u2002", "\u2003", "\u2004", "\u2005", "\u2006",
     "\u2007", "\u2008", "\u2009", "\u200A", "\u2028", "\u2029", "\u202F", "\u205F", "\u3000"});

/// Writes JSON as Python does while it is parsed. Having no tree, it keeps key order and takes any depth of nesting.
class Writer final : public Json::json_sax_t {
 public:
  bool null() override { return item("null"); }
  bool boolean(bool value) override { return item(value ? "true" : "false"); }
  bool number_integer(number_integer_t value) override { return item(std::to_string(value)); }
  bool number_unsigned(number_unsigned_t value) override { return item(std::to_string(value)); }
  bool number_float(number_float_t value, const string_t& source) override {
    if (source.find_first_of(".eE") == string_t::npos) return item(source);  // An integer beyond 64 bits.
    const std::string shortest = fmt::format("{}", value);
    return item(shortest.find_first_of(".e") == std::string::npos ? shortest + ".0" : shortest);
  }
  bool string(string_t& value) override {
    item(Json(value).dump());
    if (at_member()) members.back() = {std::move(members.back().key), std::move(value), true};
    return true;
  }
  bool key(string_t& name) override {
    write(Json(name).dump() + ": ");
    needs_comma_ = false;
    if (depth_ == 1) {
      members.push_back({.key = std::move(name), .value = {}});
      member_begin_ = text.size();
    }
    return true;
  }
  bool start_object(std::size_t /*size*/) override { return open("{"); }
  bool start_array(std::size_t /*size*/) override { return open("["); }
  bool end_object() override { return close("}"); }
  bool end_array() override { return close("]"); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool parse_error(std::size_t /*at*/, const std::string& /*token*/, const Json::exception& /*error*/) override {
    return false;
  }

  std::string text;
  std::vector<JsonMember> members;  ///< Of the outermost value.

 private:
  [[nodiscard]] bool at_member() const { return depth_ == 1 && !members.empty(); }

  void write(std::string_view piece) { text.append(needs_comma_ ? ", " : "").append(piece); }

  bool item(std::string_view piece) {
    write(piece);
    needs_comma_ = true;
    if (at_member()) members.back().value = text.substr(member_begin_);
    return true;
  }

  bool open(std::string_view bracket) {
    write(bracket);
    needs_comma_ = false;
    ++depth_;
    return true;
  }

  bool close(std::string_view bracket) {
    needs_comma_ = false;
    --depth_;
    return item(bracket);
  }

  int depth_ = 0;
  bool needs_comma_ = false;
  std::size_t member_begin_ = 0;
};

}  // namespace

std::string_view lstrip(std::string_view text) {
  while (true) {
    const auto space = std::ranges::find_if(kSpaces, [&](std::string_view one) { return text.starts_with(one); });
    if (space == kSpaces.end()) return text;
    text.remove_prefix(space->size());
  }
}

std::string_view rstrip(std::string_view text) {
  while (true) {
    const auto space = std::ranges::find_if(kSpaces, [&](std::string_view one) { return text.ends_with(one); });
    if (space == kSpaces.end()) return text;
    text.remove_suffix(space->size());
  }
}

std::optional<std::string> reformat_json(std::string_view json) {
  Writer writer;
  if (!Json::sax_parse(json, &writer)) return std::nullopt;
  return std::move(writer.text);
}

std::vector<JsonMember> json_members(std::string_view json) {
  Writer writer;
  if (!Json::sax_parse(json, &writer)) return {};
  return std::move(writer.members);
}

}  // namespace tandem::python
