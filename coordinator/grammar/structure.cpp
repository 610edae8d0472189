#include "coordinator/grammar/structure.hpp"

#include <fmt/format.h>
#include <xgrammar/grammar.h>

#include <nlohmann/json.hpp>
#include <utility>

#include "coordinator/grammar/library_messages.hpp"
#include "coordinator/grammar/schema.hpp"
#include "coordinator/text/markup.hpp"

namespace tandem::grammar {
namespace {

/// Enough to indent deep JSON. Without a bound, a model that wants to say something else writes spaces forever.
constexpr int kMaxWhitespace = 24;
/// Compiling takes time for each schema, so with more tools than this only the names and the markup are bound.
constexpr std::size_t kMaxBoundTools = 64;

Json literal(std::string_view text) { return {{"type", "const_string"}, {"value", text}}; }
Json sequence(Json::array_t elements) { return {{"type", "sequence"}, {"elements", std::move(elements)}}; }
Json any_of(Json::array_t elements) { return {{"type", "or"}, {"elements", std::move(elements)}}; }
Json any_number_of(Json content) { return {{"type", "star"}, {"content", std::move(content)}}; }

Json text_until(std::string_view end) {
  return {{"type", "tag"}, {"begin", ""}, {"content", {{"type", "any_text"}}}, {"end", end}};
}

std::string whole_tag(Json format) { return Json{{"type", "structural_tag"}, {"format", std::move(format)}}.dump(); }

/// In a string of bounded length, XGrammar allows raw control characters, which JSON forbids. It allows no escapes
/// there, since counting them makes masks a thousand times slower; but past a one-digit minimum nothing needs counting.
std::string mend_bounded_strings(std::string ebnf) {
  constexpr std::string_view kLax = R"([^\"\\\r\n])";
  for (std::size_t at = ebnf.find(kLax); at != std::string::npos; at = ebnf.find(kLax, at + 1)) {
    ebnf.replace(at, kLax.size(), R"([^\"\\\0-\x1f])");
  }
  constexpr std::string_view kOpenEnd = R"(, -1} "\"")";  // Of NAME_characters{LEAST, -1} "\""
  for (std::size_t at = ebnf.find(kOpenEnd); at != std::string::npos; at = ebnf.find(kOpenEnd, at + 1)) {
    const std::size_t name = ebnf.rfind(' ', at);
    const std::string repetition = ebnf.substr(name, at - name);
    const std::string least = repetition.substr(repetition.find('{') + 1);
    if (repetition.find("_characters") == std::string::npos || least.size() > 1) continue;
    ebnf.replace(at, kOpenEnd.size(), ", " + least + "} basic_string_sub");
  }
  return ebnf;
}

/// XGrammar warns of each part of a schema that it leaves out.
Json json_answer(const std::string& schema, double& states) {
  const LibraryWarnings warnings;
  std::string ebnf;
  try {
    const std::string text = read_schema(schema, Rigour::kExact, states).dump();
    ebnf = xgrammar::Grammar::FromJSONSchema(text, true, {}, {}, true, kMaxWhitespace).ToString();
  } catch (const std::exception& error) {
    throw Unenforceable(fmt::format("{:.400}", error.what()));
  }
  if (!warnings.first().empty()) throw Unenforceable(fmt::format("XGrammar says \"{:.400}\"", warnings.first()));
  return {{"type", "grammar"}, {"grammar", mend_bounded_strings(std::move(ebnf))}};
}

/// Null if the schema is too awkward to bind anything.
Json bound_arguments(const Callable& tool, double& states) {
  try {
    Json schema = read_schema(tool.parameters, Rigour::kBestEffort, states);
    if (!schema.contains("properties") || is_combination(schema)) return nullptr;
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

Json calls_answer(const Shape& shape, double& states) {
  Json::array_t options;
  Json::array_t unbound_names;
  for (const Callable& tool : shape.calls) {
    Json name = literal(tool.name + ">\n");
    Json arguments = shape.calls.size() <= kMaxBoundTools ? bound_arguments(tool, states) : nullptr;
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

Structure describe(const Shape& shape) {
  double states = 0;
  Json::array_t answers;
  if (shape.json_schema) answers.push_back(json_answer(*shape.json_schema, states));
  if (!shape.calls.empty()) answers.push_back(calls_answer(shape, states));
  Json reply = any_of(std::move(answers));
  if (shape.starts_in_reasoning) reply = sequence({text_until(kThinkClose), literal("\n\n"), std::move(reply)});
  return {whole_tag(std::move(reply)), states};
}

}  // namespace tandem::grammar
