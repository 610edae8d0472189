#include "coordinator/text/output_parser.hpp"

#include <doctest/doctest.h>

#include <random>

#include "coordinator/text/python_literal.hpp"
#include "coordinator/text/python_text.hpp"
#include "coordinator/text/utf8.hpp"

namespace tandem {
namespace {

const std::vector<std::string> kTools = {R"({"function":{"name":"f","parameters":{
  "$defs":{"Flag":{"type":"boolean"},"Loop":{"$ref":"#/$defs/Loop"}},
  "properties":{"s":{"type":"string"},"n":{"type":"number"},"b":{"$ref":"#/$defs/Flag"},"loop":{"$ref":"#/$defs/Loop"},
    "maybe":{"type":["string","null"]},"either":{"anyOf":[{"type":"string"},{"type":"array"}]},
    "pick":{"enum":["1","2"]},"lost":{"$ref":"#nowhere"},"any":true}}}})"};

struct Setting {
  bool thinking = false;
  Ending ending = Ending::kNatural;
  bool single_call = false;
};

/// The blocks, rebuilt from the events, as "think:...|text:...|f{...}". An unfinished one lacks its '|'.
std::string parse_pieces(const std::vector<std::string>& pieces, const Setting& setting) {
  static const ToolTypes types = read_tool_types(kTools);
  OutputParser parser(setting.thinking, {types, setting.single_call});
  std::string shown;
  const auto show = [&] {
    for (const auto& [step, index, delta] : parser.take_events()) {
      const Block& block = parser.blocks().at(index);
      const bool is_call = block.kind == Block::Kind::kCall;
      REQUIRE(delta == to_valid_utf8(delta));
      if (step == BlockEvent::Step::kBegin) {
        shown += is_call ? block.name : block.kind == Block::Kind::kText ? "text:" : "think:";
      }
      shown += step == BlockEvent::Step::kEnd ? "|" : delta;
      if (step == BlockEvent::Step::kEnd && is_call) REQUIRE(python::reformat_json(block.text));
    }
  };
  for (const std::string& piece : pieces) {
    parser.push(piece);
    show();
  }
  parser.finish(setting.ending);
  show();
  return shown;
}

/// Also checks that one character at a time gives the same.
std::string parse(const std::string& text, const Setting& setting = {}) {
  std::vector<std::string> characters{""};
  for (const char byte : text) {
    characters.back() += byte;
    if (incomplete_utf8_tail(characters.back()) == 0) characters.emplace_back();
  }
  const std::string whole = parse_pieces({text}, setting);
  REQUIRE(parse_pieces(characters, setting) == whole);
  return whole;
}

std::string parameter(const std::string& name, const std::string& value) {
  return "<parameter=" + name + ">\n" + value + "\n</parameter>\n";
}

std::string call(const std::string& parameters, const std::string& name = "f") {
  return "<tool_call>\n<function=" + name + ">\n" + parameters + "</function>\n</tool_call>";
}

TEST_CASE("reasoning, text and calls come in order") {
  CHECK(parse("Hm.\n</think>\n\nLook:\n\n" + call(parameter("s", "é")) + "\n" + call("", "other") + "\n", {true}) ==
        R"(think:Hm.|text:Look:|f{"s":"é"}|other{}|)");
  CHECK(parse("Now." + call("") + " Done. ") == "text:Now.|f{}|text: Done. |");
  CHECK(parse(call("") + call("") + "more", {.single_call = true}) == "f{}|");
}

TEST_CASE("the schema decides a value's type") {
  const std::vector<std::array<std::string, 3>> cases = {
      {"s", "[1]", R"("[1]")"},   {"n", " 1.50 ", "1.50"},       {"n", "many", R"("many")"}, {"b", "False", "false"},
      {"s", "True", R"("True")"}, {"maybe", "None", "null"},     {"maybe", "7", R"("7")"},   {"either", "[ 1]", "[ 1]"},
      {"either", "1", R"("1")"},  {"either", "[1,", R"("[1,")"}, {"pick", "1", R"("1")"},    {"loop", "1", "1"},
      {"lost", "x", R"("x")"},    {"undeclared", "{}", "{}"},    {"pick", " 2\t", R"("2")"}, {"pick", " 3", R"(" 3")"}};
  for (const auto& [name, text, json] : cases) {
    CHECK(parse(call(parameter(name, text))) == "f{\"" + name + "\":" + json + "}|");
  }
}

TEST_CASE("a string keeps its bytes, markup included") {
  for (const std::string& text : std::vector<std::string>{"", "\n", "\n \ta\\\"\x01 \n", "a</parameter> b",
                                                          "a\n</parameter>\nb", "a\n</function>\nb", "x <parameter=n>",
                                                          "x <parameter=a>1</parameter><parameter=b>2</parameter>",
                                                          "Example:\n" + call(parameter("n", "1"))}) {
    CHECK(parse(call(parameter("s", text) + parameter("n", "2"))) == R"(f{"s":")" + escape_json(text) + R"(","n":2}|)");
  }
}

TEST_CASE("a string is sent before it ends") {
  OutputParser parser(false, {read_tool_types(kTools)});
  parser.push("<tool_call>\n<function=f>\n<parameter=s>\nso far\n</para");
  CHECK(parser.take_events().back().delta == R"({"s":"so far)");
}

TEST_CASE("sloppy calls are mended") {
  const std::string mended = R"(f{"s":"a","n":1}|)";
  const std::string both = parameter("s", "a") + parameter("n", "1");
  CHECK(parse("<function=f>\n" + both + "</function>") == mended);
  CHECK(parse("<tool_call>\n<function=f>\n" + both) == mended);
  CHECK(parse("<tool_call>\n<function=f>\n" + both + "</tool_call>") == mended);
  CHECK(parse(call("<parameter=s>\na\n<parameter=n>\n1\n")) == mended);
  CHECK(parse(call("<parameter=s>a</parameter><parameter=n>1</parameter>")) == mended);
  CHECK(parse(call(both + both)) == mended);
}

TEST_CASE("a call that is cut off is never closed") {
  const std::string opening = "<tool_call>\n<function=f>\n";
  CHECK(parse(opening + "<parameter=s>\nhal") == R"(f{"s":"hal)");
  CHECK(parse(opening + parameter("n", "1"), {.ending = Ending::kCutOff}) == "f");
  CHECK(parse("a\n<tool_call>\n<func", {.ending = Ending::kCutOff}) == "text:a|");
  CHECK(parse("a <to", {.ending = Ending::kCutOff}) == "text:a <to|");
}

TEST_CASE("quoted markup stays text") {
  for (const std::string& text : std::vector<std::string>{
           "~~~\n" + call("") + "\n~~~", "````\n```\n" + call("") + "\n```\n````", "`" + call("") + "`",
           "Use <tool_call> tags.", "<function=other>\n</function>", "See <function=f>\n</function>"}) {
    CHECK(parse(text) == "text:" + text + "|");
  }
  CHECK(parse("```\nx\n```\n" + call("")) == "text:```\nx\n```|f{}|");
}

TEST_CASE("a call inside reasoning counts only if the turn ends on it") {
  const std::string draft = "Try\n" + call("");
  CHECK(parse(draft + "\n" + call("") + "\n", {true}) == "think:Try|f{}|f{}|");
  CHECK(parse(draft + "\n</think>\n\nNo.", {true}) == "think:" + draft + "|text:No.|");
  CHECK(parse(draft + " or\n" + call("", "g"), {true}) == "think:" + draft + " or|g{}|");
  CHECK(parse(draft, {true, Ending::kCutOff}) == "think:" + draft + "|");
}

TEST_CASE("any soup of markup gives valid calls, whatever the cuts") {
  const std::vector<std::string> words = {"<tool_call>",
                                          "</tool_call>",
                                          "<function=f>",
                                          "</function>",
                                          "<parameter=s>",
                                          "<parameter=n>",
                                          "<parameter=maybe>",
                                          "</parameter>",
                                          "<tool_call>\n<function=f>\n<parameter=s>",
                                          "\n</parameter>\n</function>",
                                          "</think>",
                                          "<parameter=",
                                          "\n",
                                          "\n",
                                          "\n",
                                          " ",
                                          "<",
                                          ">",
                                          "```",
                                          "\"",
                                          "\\",
                                          "1",
                                          "null",
                                          "你",
                                          std::string(1, '\0')};
  std::mt19937 random(3);
  for (int round = 0; round < 4000; ++round) {
    std::string text;
    for (std::size_t left = random() % 24; left > 0; --left) text += words[random() % words.size()];
    CAPTURE(text);
    parse(text, {round % 3 == 0, round % 2 == 0 ? Ending::kNatural : Ending::kCutOff, round % 7 == 0});
  }
}

}  // namespace
}  // namespace tandem
