#include "coordinator/text/tool_types.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "coordinator/text/python_literal.hpp"
#include "coordinator/text/python_text.hpp"

namespace tandem {
namespace {

using Json = nlohmann::json;

constexpr unsigned kString = 1, kNull = 2, kBoolean = 4, kNumber = 8, kArray = 16, kObject = 32;
constexpr std::size_t kMaxAlternatives = 64;  ///< Also ends a cycle of references.

/// The type that JSON text would have, going by its first character.
unsigned apparent_type(std::string_view text) {
  const char first = text.empty() ? '"' : text.front();
  if (first == '-' || (first >= '0' && first <= '9')) return kNumber;
  if (first == 't' || first == 'f') return kBoolean;
  if (first == 'n') return kNull;
  if (first == '[') return kArray;
  return first == '{' ? kObject : kString;
}

const Json& member(const Json& object, const char* key) {
  static const Json absent;
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

const Json* follow(const Json& reference, const Json& root) {
  if (!reference.is_string() || !reference.get_ref<const std::string&>().starts_with('#')) return nullptr;
  try {
    return &root.at(Json::json_pointer(reference.get<std::string>().substr(1)));
  } catch (const Json::exception&) {
    return nullptr;
  }
}

/// The schema itself, and those that it names through references and combinations.
std::vector<const Json*> alternatives(const Json& schema, const Json& root) {
  std::vector<const Json*> found{&schema};
  for (std::size_t next = 0; next < std::min(found.size(), kMaxAlternatives); ++next) {
    const Json& current = *found[next];
    if (const Json* target = follow(member(current, "$ref"), root)) found.push_back(target);
    for (const char* key : {"anyOf", "oneOf", "allOf"}) {
      for (const Json& option : member(current, key)) {
        if (found.size() >= kMaxAlternatives) break;
        found.push_back(&option);
      }
    }
  }
  return found;
}

/// What a schema says by itself, without those that it names.
ParameterType own_type(const Json& schema) {
  constexpr std::array kTrimmedFormats = {"date", "time", "date-time", "duration", "email", "hostname",
                                          "ipv4", "ipv6", "uri",       "url",      "uuid"};
  ParameterType type;
  for (const Json& name : member(schema, "type")) {  // A lone value iterates as a list of one.
    if (name.is_string()) type.allow(name.get_ref<const std::string&>());
  }
  ParameterType::Choices choices;
  for (const char* key : {"enum", "const"}) {
    for (const Json& value : member(schema, key)) {
      if (value.is_string()) choices.insert(value.get<std::string>());
    }
  }
  type.expect(std::move(choices));
  const Json& format = member(schema, "format");
  if (format.is_string() && std::ranges::count(kTrimmedFormats, format.get_ref<const std::string&>()) > 0) type.trim();
  if (schema.contains("type")) {
    if (member(schema, "nullable") == true) type.allow("null");
    return type;
  }
  for (const Json& value : member(schema, "enum")) type.allow(value.type_name());
  if (schema.contains("const")) type.allow(schema["const"].type_name());
  return type;
}

}  // namespace

void ParameterType::allow(std::string_view type) {
  if (type == "string") allowed_ |= kString;
  if (type == "null") allowed_ |= kNull;
  if (type == "boolean") allowed_ |= kBoolean;
  if (type == "number" || type == "integer") allowed_ |= kNumber;
  if (type == "array") allowed_ |= kArray;
  if (type == "object") allowed_ |= kObject;
}

void ParameterType::expect(Choices choices) {
  if (!choices.empty()) choices_.push_back(std::make_shared<const Choices>(std::move(choices)));
}

void ParameterType::add(const ParameterType& other) {
  allowed_ |= other.allowed_;
  is_trimmed_ |= other.is_trimmed_;
  for (const auto& choices : other.choices_) {
    if (std::ranges::count(choices_, choices) == 0) choices_.push_back(choices);
  }
}

bool ParameterType::is_choice(std::string_view text) const {
  return std::ranges::any_of(choices_, [&](const auto& choices) { return choices->contains(text); });
}

bool ParameterType::is_string(std::string_view beginning) const {
  if (!choices_.empty() || is_trimmed_) return false;
  return allowed_ == kString || (allowed_ == (kString | kNull) && beginning.size() > std::string_view("null").size());
}

/// Python's spelling counts only for a type that the schema names, and None wherever a string will not do.
std::string ParameterType::to_json(std::string_view text) const {
  const std::string_view bare = python::strip(text);
  if (!is_choice(text) && (is_trimmed_ || is_choice(bare))) text = bare;
  if (!is_string(text) && !is_choice(text)) {
    const std::string json = python::literal_to_json(bare).value_or("");
    const unsigned type = apparent_type(json);
    const bool cannot_be_string = (allowed_ & kString) == 0 && (json == bare || (allowed_ != 0 && type == kNull));
    if (type != kString && ((allowed_ & type) != 0 || cannot_be_string)) return json;
  }
  return '"' + escape_json(text) + '"';
}

ToolTypes read_tool_types(std::span<const std::string> tools) {
  ToolTypes types;
  for (const std::string& text : tools) {
    const Json tool = Json::parse(text, nullptr, false);
    const Json& function = member(tool, "function");
    if (!member(function, "name").is_string()) continue;
    ParameterTypes& parameters = types[function["name"].get<std::string>()];
    const Json& root = member(function, "parameters");
    std::map<const Json*, ParameterType> known;  // Many parameters may refer to one long enum.
    for (const Json* object : alternatives(root, root)) {
      for (const auto& [name, schema] : member(*object, "properties").items()) {
        for (const Json* option : alternatives(schema, root)) {
          const auto [type, is_new] = known.try_emplace(option);
          if (is_new) type->second = own_type(*option);
          parameters[name].add(type->second);
        }
      }
    }
  }
  return types;
}

}  // namespace tandem
