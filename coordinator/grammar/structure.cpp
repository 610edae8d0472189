#include "coordinator/grammar/structure.hpp"

#include <fmt/format.h>
#include <xgrammar/grammar.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <span>
#include <utility>

#include "coordinator/grammar/library_messages.hpp"
#include "coordinator/text/markup.hpp"

namespace tandem::grammar {
namespace {

/// Members are generated in the schema's order.
using Json = nlohmann::ordered_json;

/// Enough to indent deep JSON. Without a bound, a model that wants to say something else writes spaces forever.
constexpr int kMaxWhitespace = 24;
constexpr std::size_t kMaxSchemaBytes = 128UL << 10U;
constexpr std::size_t kMaxPatternBytes = 2048;
/// Compiling takes time for each schema, so with more tools than this only the names and the markup are bound.
constexpr std::size_t kMaxBoundTools = 64;

// ---- What XGrammar would pass over in silence ----

constexpr std::array kUnsupported = {"not",      "if",           "dependentRequired", "dependentSchemas",
                                     "contains", "dependencies", "uniqueItems",       "$dynamicRef"};
/// It follows the first of these that it finds, and nothing beside it.
constexpr std::array kCombinators = {"$ref", "anyOf", "oneOf", "allOf"};
/// These count only if it knows the type...
constexpr std::array kNeedType = {"minimum",       "maximum",           "exclusiveMinimum", "exclusiveMaximum",
                                  "multipleOf",    "pattern",           "minLength",        "maxLength",
                                  "minItems",      "maxItems",          "required",         "minProperties",
                                  "maxProperties", "patternProperties", "propertyNames"};
/// ...which these tell it too.
constexpr std::array kImplyType = {"properties", "additionalProperties", "items", "prefixItems", "enum", "const"};

constexpr std::array kOneSchema = {"items", "additionalProperties", "unevaluatedItems", "unevaluatedProperties"};
constexpr std::array kManySchemas = {
    "properties", "patternProperties", "$defs", "definitions", "prefixItems", "anyOf", "oneOf", "allOf"};

/// The first of `keywords` that the schema has, or null.
const char* first_of(const Json& schema, std::span<const char* const> keywords) {
  const auto found = std::ranges::find_if(keywords, [&](const char* keyword) { return schema.contains(keyword); });
  return found == keywords.end() ? nullptr : *found;
}

/// What is wrong with the schema's own keywords, or nothing.
std::string objection(const Json& schema) {
  if (const char* keyword = first_of(schema, kUnsupported)) return fmt::format("{} is not supported", keyword);
  const char* typed = first_of(schema, kNeedType);
  const char* implying = first_of(schema, kImplyType);
  if (const char* combinator = first_of(schema, kCombinators)) {
    const auto is_other = [&](const char* keyword) { return keyword != combinator && schema.contains(keyword); };
    if (typed == nullptr && implying == nullptr && std::ranges::none_of(kCombinators, is_other)) return {};
    return fmt::format("{} cannot have other constraints beside it", combinator);
  }
  if (typed != nullptr && implying == nullptr && !schema.contains("type")) {
    return fmt::format("{} needs a type beside it", typed);
  }
  for (const Json& name : schema.value("required", Json::array())) {
    if (name.is_string() && schema.contains("properties") && schema["properties"].contains(name.get<std::string>()))
      continue;
    return fmt::format("{:.100} is required, but is not among the properties", name.dump());
  }
  return {};
}

/// Drops what asserts nothing but would hide a keyword that does. Throws Unenforceable for an overlong pattern, and
/// if `strict`, for any objection.
void prepare(Json& schema, const std::string& path, bool strict) {
  if (!schema.is_object()) return;
  if (schema.value("uniqueItems", Json()) == false) schema.erase("uniqueItems");
  if (schema.contains("pattern") || schema.contains("minLength") || schema.contains("maxLength"))
    schema.erase("format");
  std::string problem = strict ? objection(schema) : "";
  if (schema.value("pattern", Json()).dump().size() > kMaxPatternBytes) {
    problem = fmt::format("the pattern has more than {} bytes", kMaxPatternBytes);
  }
  if (!problem.empty()) throw Unenforceable(fmt::format("at {:.200}, {}", path, problem));
  for (const char* keyword : kOneSchema) {
    if (schema.contains(keyword)) prepare(schema[keyword], path + "/" + keyword, strict);
  }
  if (schema.contains("propertyNames")) prepare(schema["propertyNames"], path + "/propertyNames", false);
  for (const char* keyword : kManySchemas) {
    if (!schema.contains(keyword)) continue;
    for (const auto& child : schema[keyword].items()) {
      prepare(child.value(), fmt::format("{}/{}/{}", path, keyword, child.key()), strict);
    }
  }
}

Json read_schema(const std::string& text, bool strict) {
  if (text.size() > kMaxSchemaBytes) throw Unenforceable(fmt::format("it has more than {} bytes", kMaxSchemaBytes));
  Json schema = Json::parse(text);
  prepare(schema, "#", strict);
  return schema;
}

// ---- The formats of a structural tag ----

Json literal(std::string_view text) { return {{"type", "const_string"}, {"value", text}}; }
Json sequence(Json::array_t elements) { return {{"type", "sequence"}, {"elements", std::move(elements)}}; }
Json any_of(Json::array_t elements) { return {{"type", "or"}, {"elements", std::move(elements)}}; }
Json any_number_of(Json content) { return {{"type", "star"}, {"content", std::move(content)}}; }

Json text_until(std::string_view end) {
  return {{"type", "tag"}, {"begin", ""}, {"content", {{"type", "any_text"}}}, {"end", end}};
}

std::string whole_tag(Json format) { return Json{{"type", "structural_tag"}, {"format", std::move(format)}}.dump(); }

/// XGrammar lets a string of bounded length hold raw control characters, which JSON forbids.
std::string without_control_characters(std::string ebnf) {
  constexpr std::string_view kLax = R"([^\"\\\r\n])";
  for (std::size_t at = ebnf.find(kLax); at != std::string::npos; at = ebnf.find(kLax, at + 1)) {
    ebnf.replace(at, kLax.size(), R"([^\"\\\0-\x1f])");
  }
  return ebnf;
}

/// XGrammar warns of each part of a schema that it leaves out.
Json json_answer(const std::string& schema) {
  const LibraryWarnings warnings;
  std::string ebnf;
  try {
    ebnf = xgrammar::Grammar::FromJSONSchema(read_schema(schema, true).dump(), true, {}, {}, true, kMaxWhitespace)
               .ToString();
  } catch (const std::exception& error) {
    throw Unenforceable(fmt::format("{:.400}", error.what()));
  }
  if (!warnings.first().empty()) throw Unenforceable(fmt::format("XGrammar says \"{:.400}\"", warnings.first()));
  return {{"type", "grammar"}, {"grammar", without_control_characters(std::move(ebnf))}};
}

/// Null if the schema is too awkward to bind anything.
Json bound_arguments(const Callable& tool) {
  try {
    Json schema = read_schema(tool.parameters, false);
    if (!schema.contains("properties") || first_of(schema, kCombinators) != nullptr) return nullptr;
    if (schema["properties"].empty() && schema.value("additionalProperties", Json(false)) == false) return literal("");
    schema["type"] = "object";
    Json format = {{"type", "json_schema"},
                   {"style", "qwen_xml"},
                   {"json_schema", std::move(schema)},
                   {"max_whitespace_cnt", kMaxWhitespace}};
    const bool converts = xgrammar::Grammar::FromStructuralTag(whole_tag(format)).index() == 0;
    return converts ? format : nullptr;
  } catch (const std::exception&) {
    return nullptr;
  }
}

Json any_arguments() {
  const Json name = {{"type", "regex"}, {"pattern", R"([^<>\n]+>)"}};
  return any_number_of(sequence({literal(kParameterOpen), name, text_until(kParameterClose), literal("\n")}));
}

Json calls_answer(const Shape& shape) {
  Json::array_t options;
  Json::array_t unbound_names;
  for (const Callable& tool : shape.calls) {
    Json name = literal(tool.name + ">\n");
    Json arguments = shape.calls.size() <= kMaxBoundTools ? bound_arguments(tool) : nullptr;
    if (arguments.is_null()) {
      unbound_names.push_back(std::move(name));
    } else {
      options.push_back(sequence({std::move(name), std::move(arguments)}));
    }
  }
  if (!unbound_names.empty()) options.push_back(sequence({any_of(std::move(unbound_names)), any_arguments()}));
  const Json call = sequence({literal(fmt::format("{}\n{}", kCallOpen, kFunctionOpen)), any_of(std::move(options)),
                              literal(fmt::format("{}\n{}", kFunctionClose, kCallClose))});
  return shape.single_call ? call : sequence({call, any_number_of(sequence({literal("\n"), call}))});
}

}  // namespace

std::string structural_tag(const Shape& shape) {
  Json::array_t answers;
  if (shape.json_schema) answers.push_back(json_answer(*shape.json_schema));
  if (!shape.calls.empty()) answers.push_back(calls_answer(shape));
  Json answer = any_of(std::move(answers));
  if (!shape.starts_in_reasoning) return whole_tag(std::move(answer));
  return whole_tag(sequence({text_until(kThinkClose), literal("\n\n"), std::move(answer)}));
}

}  // namespace tandem::grammar
