// tests/e2e/test_json_schema.py checks the keywords against the official test suite. These are the cases beyond it.
#include <doctest/doctest.h>

#include <algorithm>
#include <array>

#include "coordinator/grammar/compiler.hpp"
#include "coordinator/grammar/grammar_constraint.hpp"
#include "coordinator/grammar/reasoning_limits.hpp"
#include "coordinator/grammar/schema/document.hpp"
#include "coordinator/text/output_parser.hpp"
#include "coordinator/text/python_literal.hpp"
#include "tests/coordinator/grammar/spelling.hpp"
#include "tests/coordinator/text/vocabulary.hpp"

namespace tandem::grammar {
namespace {

using testing::kStopToken;
using Triples = std::vector<std::array<std::string, 3>>;

const std::string kWeather = R"({"type":"object","required":["city"],"properties":{"city":{"type":"string"},)"
                             R"("days":{"type":"integer"},"unit":{"enum":["C","F"]}}})";

Shape json(std::string schema) { return {.json_schema = std::move(schema)}; }
std::string matching(const std::string& pattern) {
  return R"({"type":"string","pattern":")" + escape_json(pattern) + "\"}";
}

std::string parameter(const std::string& name, const std::string& value) {
  return "<parameter=" + name + ">\n" + value + "\n</parameter>\n";
}

std::string call(const std::string& name, const std::string& parameters = "") {
  return "<tool_call>\n<function=" + name + ">\n" + parameters + "</function>\n</tool_call>";
}

/// `count` times `before`, the index and `after`, with commas between.
std::string numbered(int count, const std::string& before, const std::string& after) {
  std::string list;
  for (int index = 0; index < count; ++index) list += (index == 0 ? "" : ",") + before + std::to_string(index) + after;
  return list;
}

struct Fixture {
  [[nodiscard]] bool allows(const Shape& shape, std::string_view text) const {
    return testing::allows(*compiler.compile(shape).constraints(), tokenizer, text);
  }

  /// The printable characters that may follow `text`. With `steered`, the model has drawn a wrong token at its start.
  [[nodiscard]] std::string next_chars(const Shape& shape, std::string_view text, bool steered = false) const {
    const auto constraint = compiler.compile(shape).constraints();
    if (steered) REQUIRE_FALSE(testing::takes(*constraint, tokenizer, '?'));
    for (const int token : tokenizer.encode(text)) REQUIRE(testing::takes(*constraint, tokenizer, token));
    std::string chars;
    for (const int token : testing::allowed_tokens(*constraint, tokenizer)) {
      if (token > ' ' && token <= '~') chars += static_cast<char>(token);
    }
    return chars;
  }

  /// What the client gets for a forced call with these parameters, or "refused".
  [[nodiscard]] std::string arguments(const std::string& schema, const std::string& parameters) const {
    const CompiledShape compiled = compiler.compile({.calls = {{"f", schema}}});
    if (!testing::allows(*compiled.constraints(), tokenizer, call("f", parameters))) return "refused";
    OutputParser parser(false, {.tools = {{"f", {}}}, .readers = compiled.readers});
    parser.push(call("f", parameters));
    parser.finish(Ending::kNatural);
    REQUIRE(parser.blocks().size() == 1);
    REQUIRE(parser.blocks()[0].complete);
    return parser.blocks()[0].text;
  }

  [[nodiscard]] std::string refusal(const std::string& schema) const {
    try {
      static_cast<void>(compiler.compile(json(schema)));
    } catch (const Unenforceable& error) {
      return error.what();
    }
    return "none";
  }

  Tokenizer tokenizer{small_vocabulary({})};
  Compiler compiler{tokenizer, {kStopToken}};
};

TEST_CASE_FIXTURE(Fixture, "a schema admits its JSON in any layout and order, with bounded whitespace") {
  CHECK(allows(json(kWeather), R"({"days":3,"city":"Tromsø \"N\"\n","more":[]})"));
  CHECK(allows(json(kWeather), "{\n  \"city\": \"\",\n  \"unit\": \"C\"\n}"));
  for (const std::string& text :
       std::vector<std::string>{"{}", R"({"city":1})", R"({"city":"","city":""})", R"({"city":"")", R"({"city":"",})",
                                "{\"city\":\"\t\"}", R"({"city":"\ud800"})", R"({"city":"","days":01})", "{'city':''}",
                                R"({"city":)" + std::string(100, ' ') + R"(""})"}) {
    CHECK_FALSE_MESSAGE(allows(json(kWeather), text), text);
  }
}

TEST_CASE_FIXTURE(Fixture, "keywords hold together, and in the spellings of older drafts and OpenAPI") {
  for (const auto& [schema, good, bad] :
       Triples{{R"({"maxLength":3})", R"("\"\ud83d\ude42é")", R"("a\nbc")"},
               {R"({"format":"uri","maxLength":3})", R"("a:b")", R"("abc")"},
               {R"({"format":"date"})", R"("2024-02-29")", R"("2100-02-29")"},
               {R"({"format":"time","pattern":"^\\d\\d:\\d\\d$"})", R"("12:30")", R"("12")"},
               {R"({"format":"password"})", R"("any")", "any"},
               {R"({"type":"integer","enum":[1],"nullable":true})", "null", "2"},
               {R"({"minimum":1,"exclusiveMinimum":true})", "1.5", "1"},
               {R"({"exclusiveMinimum":0,"maximum":0.1})", "1e-05", "1e-400"},
               {R"({"multipleOf":0.1})", "0.3", "0.35"},
               {R"({"multipleOf":4})", "-40000000000000004", "4000000000000000000000001"},
               {R"({"format":"uuid","maxLength":3})", R"("abc")", R"("abcd")"},
               {R"({"items":{"$id":"Item","$ref":"#/$defs/a"},"$defs":{"a":{"maximum":1}}})", "[1]", "[2]"},
               {R"({"type":"integer","maximum":9007199254740992})", "9007199254740992", "9007199254740993"},
               {R"({"items":[{"type":"null"}],"additionalItems":false})", "[null]", "[null,1]"},
               {R"({"dependencies":{"a":["b"]}})", R"({"b":1,"a":1})", R"({"a":1})"},
               {R"({"$ref":"#/components/0/a","components":[{"a":{"maximum":1}}]})", "1", "2"},
               {R"({"anyOf":[{"type":"integer"},{"type":"null"}],"minimum":1})", "null", "0"},
               {R"({"uniqueItems":true})", R"([{"a":1,"b":2},{"a":2,"b":1}])", R"([{"a":1,"b":2},{"b":2.0,"a":1}])"}}) {
    CHECK_MESSAGE(allows(json(schema), good), schema);
    CHECK_FALSE_MESSAGE(allows(json(schema), bad), schema);
  }
}

TEST_CASE_FIXTURE(Fixture, "patterns match the string's value, anywhere unless they are anchored") {
  for (const auto& [pattern, good, bad] : Triples{{"^https://", "https://a.org", "a https://"},
                                                  {R"(^[A-Z]:\\[a-z]+$)", "C:\\temp", "C:\temp"},
                                                  {"é.*x", "aé\"x", "é\nx"},
                                                  {R"(^(?=.*\d)(?!.*\.\.).{3,}$)", "a.1", "a..1"},
                                                  {R"(\bcat\b)", "a cat.", "cats"},
                                                  {R"(^\p{Lu}\p{L}*$)", "Ægir", "ægir"},
                                                  {"(?i)^[^b]é$", "aÉ", "Bé"},
                                                  {"^((?=a))*(a*)*b{,2}$", "aabb", "aabbb"},
                                                  {R"(^(\w+\s*){1,3}$)", "ab cd ef ", "a b c d"},
                                                  {R"(^(\w{1,3}-?){2,4}$)", "abc-defghi-j", "abcd-efgh-i"},
                                                  {R"(^[\w-.]{$)", "-{", "a"}}) {
    CHECK_MESSAGE(allows(json(matching(pattern)), '"' + escape_json(good) + '"'), pattern);
    CHECK_FALSE_MESSAGE(allows(json(matching(pattern)), '"' + escape_json(bad) + '"'), pattern);
  }
}

TEST_CASE_FIXTURE(Fixture, "no character is offered that leads to a dead end") {
  const std::string days = R"({"uniqueItems":true,"items":{"enum":["mon","may"]}})";
  const std::string one_of = R"({"oneOf":[{"required":["a"]},{"required":["b"]}],"propertyNames":{"enum":["a","b"]}})";
  for (const auto& [schema, text, next] :
       Triples{{days, R"(["mon","m)", "\\a"},
               {days, R"(["mon","may")", "]"},
               {R"({"uniqueItems":true,"items":{"type":"integer","minimum":1,"maximum":3}})", "[2,", "13"},
               {R"({"uniqueItems":true,"items":{"pattern":"^[ab]c$"}})", R"(["ac",")", "\\b"},
               {R"({"type":"integer","minimum":17,"maximum":21})", "1", "789"},
               {R"({"type":"integer","minimum":0})", "", "0123456789"},
               {R"({"pattern":"^(a|bbb)$","maxLength":2})", "\"", "\\a"},
               {R"({"pattern":"^(a|bbb)$","minLength":2})", "\"", "\\b"},
               {R"({"const":"é"})", R"("\u00)", "Ee"},
               {R"({"required":["b"],"maxProperties":1})", "{\"", "\\b"},
               {R"({"properties":{"a":false,"b":true},"additionalProperties":false})", "{\"", "\\b"},
               {R"({"contains":{"const":true},"maxItems":2})", "[1,", "t"},
               {one_of, R"({"a":true)", "}"},
               {R"({"if":{"properties":{"a":{"const":1}}},"then":{"properties":{"b":{"const":null}}}})",
                R"({"a":1,"b":)", "n"}}) {
    CHECK_MESSAGE(next_chars(json(schema), text) == next, schema);
  }
}

TEST_CASE_FIXTURE(Fixture, "members that a schema does not list come after those that it requires") {
  CHECK(next_chars(json(kWeather), R"({"days":1,")") == "\\cu");
  CHECK(allows(json(kWeather), R"({"city":"","more":1,"days":1})"));
  CHECK_FALSE(allows(json(R"({"properties":{"a":true}})"), R"({"more":1})"));
  CHECK(allows(json(R"({"properties":{"a":true},"additionalProperties":true})"), R"({"more":1})"));
}

TEST_CASE_FIXTURE(Fixture, "a model that has gone wrong is held to plain spellings and to the members asked for") {
  CHECK(next_chars(json(kWeather), "{\"", true) == "cdu");
  CHECK(next_chars(json(kWeather), R"({"days":1)", true) == ",0123456789");
  CHECK(next_chars(json(kWeather), R"({"days":1,"unit":"C","city":"")", true) == "}");
  CHECK(next_chars(json(R"({"properties":{},"minProperties":1})"), "{", true) == "\"");
}

TEST_CASE_FIXTURE(Fixture, "a schema that would not be guaranteed is refused with the reason") {
  for (const auto& [schema, reason] : std::vector<std::array<std::string, 2>>{
           {R"({"$ref":"#/$defs/Missing"})", "#/$defs/Missing"},
           {R"({"$ref":"#"})", "$ref leads back"},
           {R"({"$ref":"other.json"})", "other.json"},
           {R"({"properties":{"a":{"not":{"uniqueItems":true}}}})", "at #/properties/a/not, uniqueItems"},
           {R"({"type":"string","minLength":3,"maxLength":1})", "no value fits"},
           {R"({"type":"object","required":["a"],"properties":{"a":{"$ref":"#"}}})", "no value fits"},
           {R"({"minimum":"1"})", "minimum must be a number"},
           {matching("(?<=a)b"), "look-behind"},
           {matching(R"((a)\1)"), "back-reference"},
           {matching("(a"), "without a )"},
           {matching("a{2}{3}"), "repeats nothing"},
           {matching("((a{999}){999}){999}"), "too complex"},
           {R"({"type":"colour"})", "colour"},
           {R"({"title":")" + std::string(2'000'000, 'x') + R"("})", "more than"}}) {
    const std::string said = refusal(schema);
    CHECK_MESSAGE(said.find(reason) != std::string::npos, said);
  }
}

TEST_CASE_FIXTURE(Fixture, "large schemas compile within the budget, and ambiguity does not multiply with depth") {
  CHECK(allows(json(matching(R"(^(\w+\s*){1,1000}$)")), R"("a few words")"));
  CHECK(allows(json(matching(R"(^(.*\n?){1,100}$)")), R"("two\nlines")"));
  CHECK(allows(json(R"({"maxProperties":500,"properties":{)" + numbered(1000, "\"p", R"(":{"$ref":"#/$defs/code"})") +
                    R"(},"$defs":{"code":{"enum":[)" + numbered(5000, "\"v", "\"") + "]}}}"),
               R"({"p999":"v4999","p0":"v0"})"));
  const std::string tagged = numbered(512, R"({"type":"object","required":["k"],"properties":{"k":{"const":)", "}}}");
  CHECK(allows(json(R"({"oneOf":[)" + tagged + "]}"), R"({"k":99})"));
  const std::string lists = numbered(8, R"({"items":{"$ref":"#"},"maxItems":1)", "}");
  CHECK(allows(json(R"({"anyOf":[)" + lists + "]}"), std::string(100, '[') + std::string(100, ']')));
}

TEST_CASE_FIXTURE(Fixture, "a pattern with too many ways to match admits fewer strings, and no wrong one") {
  const std::string tail(30, 'A');
  const Shape shape = json(R"({"anyOf":[)" + matching("[A-Z].{30}") + "," + matching("^.*0.{30}$") + "]}");
  const ConstraintSource source = compiler.compile(shape).constraints;
  CHECK(testing::allows(*source(), tokenizer, "\"a A" + tail + '"'));
  CHECK(testing::allows(*source(), tokenizer, '"' + std::string(31, '0') + '"'));
  CHECK_FALSE(testing::allows(*source(), tokenizer, "\"a " + tail + '"'));
}

TEST_CASE_FIXTURE(Fixture, "unions that share their options do not multiply") {
  std::string definitions = R"("0":{"type":"null"})";
  for (int level = 1; level <= 40; ++level) {
    const std::string below = R"({"$ref":"#/$defs/)" + std::to_string(level - 1) + "\"}";
    definitions += ",\"" + std::to_string(level) + R"(":{"anyOf":[)" + below + "," + below + "]}";
  }
  CHECK(allows(json(R"({"$ref":"#/$defs/40","$defs":{)" + definitions + "}}"), "null"));
}

TEST_CASE_FIXTURE(Fixture, "a tool with very many alternatives is bound, but gives the engine's thread no reader") {
  const Shape shape{{}, {}, {{"f", R"({"properties":{"a":{"anyOf":[)" + numbered(600, R"({"const":)", "}") + "]}}}"}}};
  CHECK(compiler.compile(shape).readers.empty());
  CHECK(allows(shape, call("f", parameter("a", "599"))));
  CHECK_FALSE(allows(shape, call("f", parameter("a", "600"))));
}

TEST_CASE_FIXTURE(Fixture, "a token that is costly to judge is left to the mask, which changes nothing") {
  const Shape shape = json(R"({"type":"number","anyOf":[)" + numbered(400, R"({"maximum":)", "}") + "]}");
  const auto constraint = compiler.compile(shape).constraints();
  CHECK(constraint->accept('1'));
  CHECK_FALSE(constraint->accept('e'));
  CHECK(testing::allowed_tokens(*constraint, tokenizer) == std::vector<int>{'e'});
  CHECK(allows(shape, "3.5e2"));
  CHECK_FALSE(allows(shape, "4.5e2"));
}

TEST_CASE_FIXTURE(Fixture, "a cancelled compilation ends, even for a tool") {
  std::stop_source client;
  client.request_stop();
  CHECK_THROWS_WITH(static_cast<void>(compiler.compile({.calls = {{"f", kWeather}}}, client.get_token())),
                    "the request was cancelled");
}

TEST_CASE("a mask has just the tokens that would be accepted") {
  const Tokenizer tokenizer(
      small_vocabulary({{"\"", ":"}, {"\":", "\""}, {"c", "i"}, {"ci", "t"}, {"c", "x"}, {"<", "/"}}));
  const Compiler compiler(tokenizer, tokenizer.encode("<|im_end|>"));
  for (const auto& [shape, text] : std::vector<std::pair<Shape, std::string>>{
           {{.starts_in_reasoning = true, .json_schema = kWeather}, R"(a</think>{"city":"é\n","c":1})"},
           {json(R"({"pattern":"^b|a","maxLength":19})"), R"("xa 0123456789abcdef")"},
           {{.calls = {{"f", kWeather}}}, call("f", parameter("city", "a\n<é") + parameter("unit", "C"))}}) {
    const ConstraintSource source = compiler.compile(shape).constraints;
    auto cursor = std::dynamic_pointer_cast<GrammarConstraint>(source());
    for (const int next : tokenizer.encode(text)) {
      std::vector<int> accepted;
      for (int token = 0; token < tokenizer.size(); ++token) {
        if (GrammarConstraint(*cursor).accept(token)) accepted.push_back(token);
      }
      CHECK(testing::allowed_tokens(*cursor, tokenizer) == accepted);
      REQUIRE(cursor->accept(next));
    }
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
  Shape shape{.calls = {{"weather", kWeather}, {"stop", R"({"additionalProperties":false})"}}};
  const std::string city = parameter("city", "Oslo\n<b>");
  CHECK(allows(shape, call("weather", parameter("days", "3") + city + parameter("unit", "C"))));
  CHECK(allows(shape, call("stop") + "\n" + call("weather", city)));
  CHECK_FALSE(allows(shape, call("weather")));
  CHECK_FALSE(allows(shape, call("weather", city + parameter("days", "many"))));
  CHECK_FALSE(allows(shape, call("stop", city)));
  CHECK_FALSE(allows(shape, ""));
  CHECK(next_chars(shape, "<tool_call>\n<function=weather>\n" + parameter("days", "1") + "<") == "p");
  shape.single_call = true;
  CHECK_FALSE(allows(shape, call("stop") + "\n" + call("stop")));
}

TEST_CASE_FIXTURE(Fixture, "a bound argument is read as the type that its schema admits") {
  for (const auto& [schema, text, value] :
       Triples{{R"({"type":"string"})", "12", R"("12")"},
               {R"({"type":"string"})", "", R"("")"},
               {R"({"type":["string","integer"],"minimum":20})", "12", R"("12")"},
               {R"({"type":["string","integer"]})", "12", "12"},
               {R"({"type":["string","null"]})", "None", "null"},
               {R"({"type":"boolean"})", "True", "true"},
               {R"({"type":"object"})", R"({'a': ['it\'s "so"', None]})", R"({"a": ["it's \"so\"", null]})"},
               {"true", R"(1,"b":2)", R"("1,\"b\":2")"},
               {R"({"type":"array"})", "[\n  1\n]", "[\n  1\n]"}}) {
    CHECK(arguments(R"({"additionalProperties":)" + schema + "}", parameter("a", text)) == R"({"a":)" + value + "}");
  }
  CHECK(arguments(R"({"properties":{"a":{"format":"date"}}})", parameter("a", "\n2026-01-31")) == "refused");
  CHECK(arguments(kWeather, "<parameter=city>Oslo</parameter><parameter=days>3</parameter>") ==
        R"({"city":"Oslo","days":3})");
}

TEST_CASE_FIXTURE(Fixture, "a bound string keeps its bytes, markup included") {
  for (const std::string& text : std::vector<std::string>{
           "\n", "\n \ta\\\"\x01 \n", "a</parameter> b", "a\n</parameter>\nb", "a\n</function>\nb", "x <parameter=n>",
           "<p>\n  <parameter>1</parameter>\n</p>", "x <parameter=a>1</parameter><parameter=b>2</parameter>",
           "Example:\n" + call("f", parameter("days", "1"))}) {
    CHECK(arguments(kWeather, parameter("city", text) + parameter("days", "2")) ==
          R"({"city":")" + escape_json(text) + R"(","days":2})");
  }
}

TEST_CASE_FIXTURE(Fixture, "what cannot be enforced of a tool's schema is noted, and the rest still holds") {
  const std::string partly = R"({"properties":{"a":{"type":"string","pattern":"(?<=a)b"},"n":{"type":"integer"}}})";
  CHECK(compiler.compile({.calls = {{"f", partly}}}).omissions.at(0).find("at #/properties/a, the pattern") !=
        std::string::npos);
  CHECK(arguments(partly, parameter("a", "1")) == R"({"a":"1"})");
  CHECK(arguments(partly, parameter("n", "x")) == "refused");
  for (const char* schema : {R"({"properties":{"a":{"$ref":"#/gone"}}})", R"({"anyOf":[]})", "[", "7"}) {
    const Shape shape{.calls = {{"f", schema}}};
    CHECK_MESSAGE(allows(shape, call("f", parameter("a", "1") + parameter("b c", "x"))), schema);
    CHECK_FALSE(allows(shape, call("g")));
    CHECK(compiler.compile(shape).omissions.size() == 1);
  }
}

TEST_CASE_FIXTURE(Fixture, "text is free, but its calls of a bound tool are not") {
  Shape shape{.calls = {{"weather", kWeather}}, .allows_text = true, .allows_other_calls = true};
  CHECK(allows(shape, "Use <function=weather> or <function=other>."));
  CHECK(allows(shape, "Look:\n\n" + call("weather", parameter("city", "Oslo")) + "\n" + call("we") + " Done."));
  CHECK_FALSE(allows(shape, "Look:\n\n" + call("weather")));
  CHECK_FALSE(allows(shape, "<function=weather></function>"));
  CHECK_FALSE(allows(shape, "<tool_call>\n<function=weather>\n<parameter=city>\nOs"));
  shape = {.calls = {{"f"}}, .allows_text = true};
  CHECK(allows(shape, "So:\n" + call("f", parameter("a", "1"))));
  CHECK_FALSE(allows(shape, call("g")));
  CHECK(allows({.allows_text = true}, "Plain <b>text</b>"));
  CHECK_FALSE(allows({.allows_text = true}, call("f")));
}

TEST_CASE("descriptions are found at any depth, but not among names or data") {
  CHECK(has_descriptions(R"({"items":{"anyOf":[{"description":"Overdue?"}]}})"));
  CHECK_FALSE(has_descriptions(kWeather));
  CHECK_FALSE(
      has_descriptions(R"({"additionalProperties":false,"properties":{"description":{"const":{"description":"a"}}}})"));
  CHECK_FALSE(has_descriptions(R"({"type":"object"})"));
}

TEST_CASE_FIXTURE(Fixture, "a spent budget closes the reasoning") {
  const auto allows_within = [&](int tokens, std::string_view text, std::shared_ptr<engine::Constraint> inner = {}) {
    ReasoningLimits limits({tokens, {kStopToken}}, tokenizer, std::move(inner));
    return testing::allows(limits, tokenizer, text);
  };
  CHECK(allows_within(3, "a</think>Any answer"));
  CHECK(allows_within(3, "abc\n</think>\n\nAny answer"));
  CHECK(allows_within(3, "ab🙂\n</think>\n\nA"));
  CHECK(allows_within(0, "\n</think>\n\nA"));
  CHECK_FALSE(allows_within(3, "abcd"));
  CHECK_FALSE(allows_within(3, "abc\n"));
  const ConstraintSource null =
      compiler.compile({.starts_in_reasoning = true, .json_schema = R"({"type":"null"})"}).constraints;
  CHECK(allows_within(3, "abc\n</think>\n\nnull", null()));
  CHECK_FALSE(allows_within(3, "abc\n</think>\n\n1", null()));
}

TEST_CASE_FIXTURE(Fixture,
                  "a model that would end its turn in reasoning is made to answer, unless it has made a call") {
  ReasoningLimits limits({.stop_tokens = {kStopToken}}, tokenizer, nullptr);
  CHECK_FALSE(testing::allows(limits, tokenizer, "Hm."));
  CHECK(testing::allowed_tokens(limits, tokenizer) == std::vector<int>{'\n'});
  CHECK_FALSE(testing::allows(limits, tokenizer, "\n</think>\n\n"));
  CHECK(testing::allows(limits, tokenizer, "Yes."));
  ReasoningLimits calling({.stop_tokens = {kStopToken}, .may_end_on_call = true}, tokenizer, nullptr);
  CHECK(testing::allows(calling, tokenizer, call("f") + "\n"));
}

}  // namespace
}  // namespace tandem::grammar
