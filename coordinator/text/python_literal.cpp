#include "coordinator/text/python_literal.hpp"

#include <array>
#include <nlohmann/json.hpp>

#include "coordinator/text/markup.hpp"

namespace tandem {

std::string escape_json(std::string_view text) {
  constexpr std::string_view kHex = "0123456789abcdef";
  constexpr std::string_view kSpecial = "\"\\\n\r\t";
  constexpr std::string_view kLetters = "\"\\nrt";
  std::string escaped;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (const std::size_t at = kSpecial.find(c); at != std::string_view::npos) {
      escaped += {'\\', kLetters[at]};
    } else if (byte < ' ') {
      escaped += {'\\', 'u', '0', '0', kHex[byte / 16], kHex[byte % 16]};
    } else {
      escaped += c;
    }
  }
  return escaped;
}

namespace python {
namespace {

using Respelling = std::array<std::string_view, 2>;

constexpr std::array<Respelling, 5> kOutsideStrings = {
    {{"True", "true"}, {"False", "false"}, {"None", "null"}, {"(", "["}, {")", "]"}}};
constexpr std::array<Respelling, 5> kWithinStrings = {
    {{R"(\\)", R"(\\)"}, {R"(\")", R"(\")"}, {R"(\')", "'"}, {R"(\x)", R"(\u00)"}, {"\"", R"(\")"}}};

/// Moves the next byte, or what one of the respellings covers.
void respell_next(std::string_view& text, const std::array<Respelling, 5>& respellings, std::string& json) {
  Respelling found = {text.substr(0, 1), text.substr(0, 1)};
  for (const Respelling& respelling : respellings) {
    if (text.starts_with(respelling[0])) found = respelling;
  }
  json += found[1];
  text.remove_prefix(found[0].size());
}

}  // namespace

std::optional<std::string> literal_to_json(std::string_view text) {
  std::string json;
  for (char quote = 0; !text.empty() || quote != 0;) {
    if (text.empty() || text[0] == '\0')
      return std::nullopt;  // The library takes a zero byte for the end of its input.
    if (quote != 0 ? text[0] == quote : text[0] == '"' || text[0] == '\'') {
      quote = quote != 0 ? '\0' : text[0];
      json += '"';
      text.remove_prefix(1);
      continue;
    }
    if (quote == 0 && (text[0] == ']' || text[0] == '}' || text[0] == ')')) {
      const std::size_t last = json.find_last_not_of(kMarkupSpace);
      if (last != json.npos && json[last] == ',') json.erase(last, 1);
    }
    respell_next(text, quote != 0 ? kWithinStrings : kOutsideStrings, json);
  }
  return nlohmann::json::accept(json) ? std::optional(std::move(json)) : std::nullopt;
}

}  // namespace python
}  // namespace tandem
