#include <doctest/doctest.h>

#include <algorithm>
#include <random>

#include "coordinator/grammar/compiler.hpp"
#include "coordinator/grammar/thinking_budget.hpp"
#include "coordinator/text/output_parser.hpp"
#include "coordinator/text/python_text.hpp"
#include "coordinator/text/utf8.hpp"
#include "tests/coordinator/grammar/spelling.hpp"
#include "tests/coordinator/text/vocabulary.hpp"

namespace tandem::grammar {
namespace {

using testing::kStopToken;

const std::string kWeather = R"({"type":"object","required":["city"],"properties":{"city":{"type":"string"},)"
                             R"("days":{"type":"integer"},"unit":{"enum":["C","F"]}}})";

Shape json(std::string schema) { return {.json_schema = std::move(schema)}; }

std::string parameter(const std::string& name, const std::string& value) {
  return "<parameter=" + name + ">\n" + value + "\n</parameter>\n";
}

std::string call(const std::string& name, const std::string& parameters = "") {
  return "<tool_call>\n<function=" + name + ">\n" + parameters + "</function>\n</tool_call>";
}

struct Fixture {
  bool allows(const Shape& shape, std::string_view text) {
    return testing::allows(*compiler.compile(shape)(), tokenizer, text);
  }

  /// What a model that knows nothing writes.
  std::string babble(const Shape& shape, unsigned seed) {
    const auto constraint = compiler.compile(shape)();
    std::mt19937 random(seed);
    for (std::string text;;) {
      const std::vector<int> allowed = testing::allowed_tokens(*constraint, tokenizer);
      const int token = allowed[random() % allowed.size()];
      REQUIRE(constraint->accept(token));
      if (token == kStopToken) return to_valid_utf8(text);
      text += tokenizer.token_bytes(token);
      REQUIRE(text.size() < 10'000);
    }
  }

  std::string refusal(const std::string& schema) {
    try {
      compiler.compile(json(schema));
    } catch (const Unenforceable& error) {
      return error.what();
    }
    return "none";
  }

  Tokenizer tokenizer{small_vocabulary({})};
  Compiler compiler{tokenizer, {kStopToken}};
};

TEST_CASE_FIXTURE(Fixture, "a schema admits its JSON in any layout, with bounded whitespace") {
  CHECK(allows(json(kWeather), R"({"city":"Tromsø \"N\"\n","days":3})"));
  CHECK(allows(json(kWeather), "{\n  \"city\": \"\",\n  \"unit\": \"C\"\n}"));
  for (const std::string& text : {std::string("{}"), std::string(R"({"city":1})"), std::string(R"({"city":"","x":1})"),
                                  std::string(R"({"city":"")"), R"({"city":)" + std::string(100, ' ') + R"(""})"}) {
    CHECK_FALSE_MESSAGE(allows(json(kWeather), text), text);
  }
  CHECK(allows(json(R"({"type":"object"})"), R"({"a": [1, {"b": null}], "c": {}})"));
  CHECK_FALSE(allows(json(R"({"type":"object"})"), R"({"a":[)" + std::string(100, ' ') + "1]}"));
}

TEST_CASE_FIXTURE(Fixture, "references, patterns, formats and bounds are enforced") {
  for (const auto& [schema, good, bad] : std::vector<std::array<std::string, 3>>{
           {R"({"type":"array","items":{"$ref":"#"}})", "[[],[[]]]", "[1]"},
           {R"({"type":"string","pattern":"^a\\d{2}\\_$"})", R"("a12_")", R"("a1_")"},
           {R"({"type":"string","format":"date"})", R"("2026-01-31")", R"("soon")"},
           {R"({"type":"string","format":"uri","maxLength":3})", R"("a:b")", R"("a:bc")"},
           {R"({"type":"string","maxLength":3})", R"("é🙂")", "\"\t\""},
           {R"({"type":"string","minLength":2})", R"("ab\"\n\\")", R"("a")"},
           {R"({"type":"string","pattern":"^[a-z]{2,200}$"})", R"("abc")", R"("a")"},
           {R"({"type":"array","maxItems":2})", R"([1,"a"])", "[1,2,3]"},
           {R"({"type":["integer","null"],"minimum":5,"maximum":12})", "12", "13"},
           {R"({"type":"array","uniqueItems":false,"items":{"const":"[^\"\\\r\n]"}})", R"(["[^\"\\\r\n]"])", "[0]"},
           {R"({"properties":{"not":{"type":"null"}}})", R"({"not":null})", R"({"not":1})"}}) {
    CHECK_MESSAGE(allows(json(schema), good), schema);
    CHECK_FALSE_MESSAGE(allows(json(schema), bad), schema);
  }
}

TEST_CASE_FIXTURE(Fixture, "a schema that would not be guaranteed is refused with the reason") {
  for (const auto& [schema, reason] : std::vector<std::array<std::string, 2>>{
           {R"({"$ref":"#/$defs/Missing"})", "#/$defs/Missing"},
           {R"({"$ref":"#"})", "ref"},
           {R"({"$ref":"other.json"})", "other.json"},
           {R"({"properties":{"a":{"not":{}}}})", "at #/properties/a, not is not supported"},
           {R"({"type":"array","uniqueItems":true})", "uniqueItems"},
           {R"({"allOf":[{"type":"integer"},{"type":"number"}]})", "allOf"},
           {R"({"oneOf":[{"type":"integer"},{"type":"number"}]})", "oneOf"},
           {R"({"anyOf":[{"type":"integer"}],"minimum":1})", "anyOf"},
           {R"({"minimum":1})", "needs a type"},
           {R"({"type":"object","required":["a"]})", "\"a\" is required"},
           {R"({"type":"string","pattern":"(?=a)b"})", "Lookahead"},
           {R"({"type":"string","minLength":3,"maxLength":1})", "minLength"},
           {R"({"type":"string","pattern":"é.*"})", "wildcards"},
           {R"({"type":"string","pattern":"([a-z]{1,70}b){70}"})", "repeats too often"},
           {R"({"type":"colour"})", "colour"},
           {R"({"title":")" + std::string(200'000, 'x') + R"("})", "more than"}}) {
    const std::string said = refusal(schema);
    CHECK_MESSAGE(said.find(reason) != std::string::npos, said);
  }
}

TEST_CASE_FIXTURE(Fixture, "whatever the masks allow is JSON") {
  const Shape shape = json(R"({"type":"array","minItems":2,"maxItems":4,"items":{"anyOf":[{"type":"boolean"},)"
                           R"({"type":"string","maxLength":9},{"type":"string","pattern":"^.{3}$"}]}})");
  for (unsigned seed = 0; seed < 40; ++seed) {
    const std::string text = babble(shape, seed);
    CHECK_MESSAGE(python::reformat_json(text).has_value(), text);
  }
}

TEST_CASE_FIXTURE(Fixture, "reasoning is free, but cannot end the reply") {
  const Shape shape{.starts_in_reasoning = true, .json_schema = R"({"type":"null"})"};
  CHECK(allows(shape, "Any </thin text.\n</think>\n\nnull"));
  CHECK_FALSE(allows(shape, "null"));
  CHECK_FALSE(allows(shape, "</think>\n\nNo</think>\n\nnull"));
  CHECK_FALSE(allows(shape, "<|im_start|></think>\n\nnull"));
}

TEST_CASE_FIXTURE(Fixture, "a forced call is written as the template writes it, with the schema's arguments") {
  Shape shape{.calls = {{"weather", kWeather}, {"stop", R"({"type":"object","properties":{}})"}}};
  const std::string city = parameter("city", "Oslo\n<b>");
  CHECK(allows(shape, call("weather", city + parameter("days", "3") + parameter("unit", "C"))));
  CHECK(allows(shape, call("stop") + "\n" + call("weather", city)));
  CHECK_FALSE(allows(shape, call("weather")));
  CHECK_FALSE(allows(shape, call("weather", city + parameter("days", "many"))));
  CHECK_FALSE(allows(shape, call("stop", city)));
  CHECK_FALSE(allows(shape, ""));
  shape.single_call = true;
  CHECK_FALSE(allows(shape, call("stop") + "\n" + call("stop")));
  CHECK(allows({.calls = {{"f", R"({"properties":{"a":{"type":"null"}}})"}}}, call("f")));
}

TEST_CASE_FIXTURE(Fixture, "an awkward tool schema leaves its arguments free") {
  for (const char* schema : {R"({"properties":{"a":{"$ref":"#/gone"}}})", R"({"anyOf":[]})", "null", "[", "7"}) {
    const Shape shape{.calls = {{"f", schema}}};
    CHECK_MESSAGE(allows(shape, call("f", parameter("a", "1") + parameter("b c", "x"))), schema);
    CHECK_FALSE(allows(shape, call("g")));
  }
}

TEST_CASE_FIXTURE(Fixture, "the parser reads a forced call, whoever wrote it") {
  const std::string schema = R"({"required":["a","b"],"properties":{"a":{"type":"boolean"},"b":{"enum":["x","y"]}}})";
  const std::vector<std::string> tools = {R"({"function":{"name":"f","parameters":)" + schema + "}}"};
  for (unsigned seed = 0; seed < 20; ++seed) {
    OutputParser parser(false, {read_tool_types(tools)});
    parser.push(babble({.calls = {{"f", schema}}, .single_call = true}, seed));
    parser.finish(Ending::kNatural);
    REQUIRE(parser.blocks().size() == 1);
    const std::string& text = parser.blocks()[0].text;
    CHECK_MESSAGE((text.ends_with(R"(e,"b":"x"})") || text.ends_with(R"(e,"b":"y"})")), text);
  }
}

TEST_CASE_FIXTURE(Fixture, "a spent budget closes the reasoning") {
  const auto allows_within = [&](int tokens, std::string_view text, std::shared_ptr<engine::Constraint> inner = {}) {
    ThinkingBudget budget(tokens, tokenizer, std::move(inner));
    return testing::allows(budget, tokenizer, text);
  };
  CHECK(allows_within(3, "a</think>Any answer"));
  CHECK(allows_within(3, "abc\n</think>\n\nAny answer"));
  CHECK(allows_within(3, "ab🙂\n</think>\n\n"));
  CHECK(allows_within(0, "\n</think>\n\n"));
  CHECK_FALSE(allows_within(3, "abcd"));
  CHECK_FALSE(allows_within(3, "abc\n"));
  const ConstraintSource null = compiler.compile({.starts_in_reasoning = true, .json_schema = R"({"type":"null"})"});
  CHECK(allows_within(3, "abc\n</think>\n\nnull", null()));
  CHECK_FALSE(allows_within(3, "abc\n</think>\n\n1", null()));
}

}  // namespace
}  // namespace tandem::grammar
