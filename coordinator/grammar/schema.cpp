#include "coordinator/grammar/schema.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <nlohmann/json.hpp>
#include <span>
#include <vector>

#include "coordinator/grammar/shape.hpp"

namespace tandem::grammar {
namespace {

// XGrammar cannot be interrupted, and some of its passes take more than linear time.
constexpr std::size_t kMaxSchemaBytes = 128UL << 10U;
constexpr std::size_t kMaxPatternBytes = 2048;
constexpr double kMaxUnrolledPattern = 1100;
constexpr double kMaxUnrolledPatterns = 4096;  ///< All together.
constexpr double kStatesPerPatternPlace = 4;   ///< One for each byte of a character.
constexpr std::size_t kMaxSiblings = 512;
constexpr int kMaxSubschemas = 2000;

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

/// With a pattern beyond ASCII, XGrammar lets these match a raw quote, which would break the JSON.
bool leaks_quotes(std::string_view pattern) {
  constexpr std::array kWildcards = {".", "[^", "\\S", "\\W", "\\D"};
  return std::ranges::any_of(pattern, [](unsigned char byte) { return byte >= 0x80; }) &&
         std::ranges::any_of(kWildcards, [&](const char* wildcard) { return pattern.find(wildcard) != pattern.npos; });
}

/// How many characters and classes it has once its counted repetitions are written out.
double unrolled_length(std::string_view pattern) {
  const char* const end = pattern.data() + pattern.size();
  std::vector<double> group_starts;
  double length = 0;
  double last = 0;  // The length of what a repetition would repeat.
  bool in_class = false;
  for (const char* at = pattern.data(); at < end; ++at) {
    const char c = *at;
    if (c == '\\' && at + 1 < end) ++at;
    if (in_class) {
      in_class = c != ']';
    } else if (c == '(') {
      group_starts.push_back(length);
    } else if (c == ')' && !group_starts.empty()) {
      last = length - group_starts.back();
      group_starts.pop_back();
    } else if (std::uint64_t count = 1; c == '{') {
      at = std::from_chars(at + 1, end, count).ptr;
      if (at < end && *at == ',') at = std::from_chars(at + 1, end, count).ptr;
      if (at == end) break;
      const double times = std::max(static_cast<double>(count), 1.0);
      length += last * (times - 1);
      last *= times;
    } else {
      in_class = c == '[';
      length += last = 1;
    }
  }
  return length;
}

/// Drops what asserts nothing but would hide a keyword that does, and says that an array may have items.
void simplify(Json& schema) {
  if (schema.value("uniqueItems", Json()) == false) schema.erase("uniqueItems");
  if (first_of(schema, std::array{"pattern", "minLength", "maxLength"}) != nullptr) schema.erase("format");
  const Json types = schema.value("type", Json());  // A lone value iterates as a list of one.
  if (std::find(types.begin(), types.end(), "array") == types.end() || is_combination(schema)) return;
  if (first_of(schema, std::array{"items", "prefixItems", "unevaluatedItems"}) == nullptr) schema["items"] = true;
}

struct Walk {
  void visit(Json& schema, const std::string& path, Rigour rigour) {
    if (!schema.is_object()) return;
    if (++subschemas > kMaxSubschemas) throw Unenforceable(fmt::format("it has more than {} parts", kMaxSubschemas));
    simplify(schema);
    if (const std::string problem = rigour == Rigour::kExact ? objection(schema) : ""; !problem.empty()) {
      refuse(path, problem);
    }
    if (schema.value("pattern", Json()).is_string()) visit_pattern(schema["pattern"].get<std::string>(), path, rigour);
    for (const char* keyword : kOneSchema) {
      if (schema.contains(keyword)) visit(schema[keyword], path + "/" + keyword, rigour);
    }
    // It needs no type, since names are strings.
    if (schema.contains("propertyNames")) visit(schema["propertyNames"], path + "/propertyNames", Rigour::kBestEffort);
    for (const std::string_view keyword : kManySchemas) {
      if (!schema.contains(keyword)) continue;
      if (schema[keyword].size() > kMaxSiblings)
        refuse(path, fmt::format("{} has more than {} entries", keyword, kMaxSiblings));
      for (const auto& child : schema[keyword].items()) {
        if (keyword == "patternProperties") visit_pattern(child.key(), path, rigour);
        visit(child.value(), fmt::format("{}/{}/{}", path, keyword, child.key()), rigour);
      }
    }
  }

  void visit_pattern(const std::string& pattern, const std::string& path, Rigour rigour) {
    if (pattern.size() > kMaxPatternBytes)
      refuse(path, fmt::format("the pattern has more than {} bytes", kMaxPatternBytes));
    if (rigour == Rigour::kExact && leaks_quotes(pattern)) {
      refuse(path, "a pattern cannot have both wildcards and characters beyond ASCII");
    }
    const double length = unrolled_length(pattern);
    if (!(length <= kMaxUnrolledPattern)) refuse(path, "the pattern repeats too often; use * or maxLength");
    pattern_places += length;
    if (pattern_places > kMaxUnrolledPatterns) refuse(path, "the patterns are too long in all");
  }

  [[noreturn]] static void refuse(const std::string& path, const std::string& problem) {
    throw Unenforceable(fmt::format("at {:.200}, {}", path, problem));
  }

  int subschemas = 0;
  double pattern_places = 0;
};

}  // namespace

Json read_schema(const std::string& text, Rigour rigour, double& states) {
  if (text.size() > kMaxSchemaBytes) throw Unenforceable(fmt::format("it has more than {} bytes", kMaxSchemaBytes));
  Json schema = Json::parse(text);
  Walk walk;
  walk.visit(schema, "#", rigour);
  states += walk.subschemas + kStatesPerPatternPlace * walk.pattern_places;
  return schema;
}

bool is_combination(const Json& schema) { return first_of(schema, kCombinators) != nullptr; }

}  // namespace tandem::grammar
