#include "coordinator/text/tool_types.hpp"

#include <nlohmann/json.hpp>
#include <vector>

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
        if (found.size() < kMaxAlternatives) found.push_back(&option);
      }
    }
  }
  return found;
}

void allow_types(const Json& schema, ParameterType& type) {
  for (const Json& name : member(schema, "type")) {  // A lone value iterates as a list of one.
    if (name.is_string()) type.allow(name.get_ref<const std::string&>());
  }
  for (const char* key : {"enum", "const"}) {
    for (const Json& value : member(schema, key)) {
      if (value.is_string()) type.expect(value.get<std::string>());
    }
  }
  if (schema.contains("type")) return;
  for (const Json& value : member(schema, "enum")) type.allow(value.type_name());
  if (schema.contains("const")) type.allow(schema["const"].type_name());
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

bool ParameterType::is_string(std::string_view beginning) const {
  if (!choices_.empty()) return false;
  return allowed_ == kString || (allowed_ == (kString | kNull) && beginning.size() > std::string_view("null").size());
}

std::string ParameterType::to_json(std::string_view text) const {
  if (!choices_.contains(text) && choices_.contains(python::strip(text))) text = python::strip(text);
  if (!is_string(text) && !choices_.contains(text)) {
    std::string_view json = python::strip(text);
    if ((allowed_ & kBoolean) != 0 && json == "True") json = "true";
    if ((allowed_ & kBoolean) != 0 && json == "False") json = "false";
    if ((allowed_ & kNull) != 0 && json == "None") json = "null";
    const unsigned type = apparent_type(json);
    const bool wanted = type != kString && ((allowed_ & kString) == 0 || (allowed_ & type) != 0);
    // The library takes a zero byte for the end of its input.
    if (wanted && json.find('\0') == std::string_view::npos && Json::accept(json)) return std::string(json);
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
    for (const Json* object : alternatives(root, root)) {
      for (const auto& [name, schema] : member(*object, "properties").items()) {
        for (const Json* option : alternatives(schema, root)) allow_types(*option, parameters[name]);
      }
    }
  }
  return types;
}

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

}  // namespace tandem
