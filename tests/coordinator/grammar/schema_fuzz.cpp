// Any text as an output schema and as a tool's, and a reply that wanders through what each allows.
#include <nlohmann/json.hpp>

#include "coordinator/grammar/compiler.hpp"
#include "coordinator/text/output_parser.hpp"
#include "tests/coordinator/grammar/spelling.hpp"
#include "tests/coordinator/text/vocabulary.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace tandem::fuzz {
namespace {

using nlohmann::json;
using testing::Babble;

constexpr int kMaxReplyTokens = 100;

// NOLINTBEGIN(bugprone-suspicious-missing-comma): a long schema takes several lines.
const std::vector<std::string> kSchemas = {
    R"({"type":"object","required":["a"],"additionalProperties":false,"properties":{"a":{"$ref":"#/$defs/a"},)"
    R"("b":{"$ref":"a/b#b"}},"$defs":{"a":{"type":["integer","null"],"minimum":-3,"exclusiveMaximum":1e3},)"
    R"("b":{"$anchor":"b","$id":"a/b","multipleOf":0.25,"nullable":true,"format":"date"}}})",
    R"re({"type":"string","minLength":2,"maxLength":9,"pattern":"^(?!a)(?=.*\\d)([b-f1\\s]{1,3}|\\p{L}+?|\\u00e9\\b)*$"})re",
    R"({"type":"array","uniqueItems":true,"prefixItems":[{"const":{"a":[1]}}],"items":{"enum":["a","b",1,null]},)"
    R"("contains":{"type":"string"},"maxContains":1,"minItems":2,"unevaluatedItems":false})",
    R"({"oneOf":[{"properties":{"k":{"const":1}},"required":["k"]},{"not":{"required":["x"]}}],)"
    R"("discriminator":{"propertyName":"k"},"if":{"minProperties":2},"then":{"maxProperties":3},"else":true})",
    R"({"allOf":[{"patternProperties":{"^a":{"$ref":"#"},"b$":false}},{"anyOf":[{"type":"object"},{"maximum":2}]}],)"
    R"("propertyNames":{"maxLength":3},"dependentRequired":{"a":["c"]},"dependentSchemas":{"c":{"minProperties":2}},)"
    R"("unevaluatedProperties":{"type":"boolean"}})"};
// NOLINTEND(bugprone-suspicious-missing-comma)

void collect_parts(json& value, std::vector<json*>& parts) {
  parts.push_back(&value);
  if (!value.is_structured()) return;
  for (json& child : value) collect_parts(child, parts);
}

/// Most mutations of bytes only break the JSON, so each input also grafts parts of the seeds onto one of them.
std::string grafted_schema(std::mt19937& random) {
  json schema = json::parse(kSchemas[random() % kSchemas.size()]);
  for (auto left = 1 + random() % 4; left > 0; --left) {
    json donor = json::parse(kSchemas[random() % kSchemas.size()]);
    std::vector<json*> places;
    std::vector<json*> grafts;
    collect_parts(schema, places);
    collect_parts(donor, grafts);
    json& place = *places[random() % places.size()];
    const json& graft = *grafts[random() % grafts.size()];
    place.is_object() && graft.is_object() ? place.update(graft) : static_cast<void>(place = graft);
  }
  return schema.dump();
}

void try_schema(const std::string& schema, unsigned seed) {
  static const Tokenizer tokenizer(small_vocabulary({}));
  static const grammar::Compiler compiler(tokenizer, {testing::kStopToken});
  const int unsteered = static_cast<int>(seed % 20);

  const grammar::CompiledShape tool = compiler.compile({.calls = {{"f", schema}}, .single_call = true});
  const Babble call = testing::babble(*tool.constraints(), tokenizer, seed, kMaxReplyTokens, 2 * unsteered);
  if (call.end == Babble::End::kFinished && !tool.readers.empty()) {
    OutputParser parser(false, {.tools = {{"f", {}}}, .readers = tool.readers});
    parser.push(call.text);
    parser.finish(Ending::kNatural);
    require(parser.blocks().at(0).complete && json::accept(parser.blocks()[0].text), "a finished call arrives as JSON");
  }

  const grammar::ConstraintSource constraints = compiler.compile({.json_schema = schema}).constraints;
  const Babble reply = testing::babble(*constraints(), tokenizer, seed, kMaxReplyTokens, unsteered);
  require(reply.end != Babble::End::kFinished || json::accept(reply.text), "a finished reply is JSON");
}

}  // namespace

Corpus corpus() {
  return {.seeds = kSchemas, .words = {R"("not":{},)", R"("$ref":"#",)", "(?=a)", "{99}", "(?i)", "[^", "1e308", "-0"}};
}

void test_one_input(std::string_view input) {
  std::mt19937 random(std::hash<std::string_view>()(input));
  try {
    try_schema(grafted_schema(random), random());
  } catch (const grammar::Unenforceable&) {  // The input's own verdict is the one that counts.
  }
  try_schema(std::string(input), random());
}

}  // namespace tandem::fuzz
