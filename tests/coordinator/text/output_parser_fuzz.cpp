// An input is a model's output. Its parse must not depend on how it is cut up, and its events must add up to it.
#include <nlohmann/json.hpp>
#include <random>

#include "coordinator/text/output_parser.hpp"
#include "coordinator/text/utf8.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace tandem::fuzz {
namespace {

const std::vector<std::string> kTools = {
    R"({"function":{"name":"f","parameters":{"properties":{"s":{"type":"string"},"n":{"type":"number"},)"
    R"("o":{"type":["string","null"]},"a":{"type":"array"}}}}})"};

struct Setting {
  bool starts_in_reasoning;
  bool single_call;
  Ending ending;
};

bool same(const Block& a, const Block& b) {
  return a.kind == b.kind && a.name == b.name && a.text == b.text && a.complete == b.complete;
}

void replay(const std::vector<BlockEvent>& events, std::vector<Block>& blocks) {
  for (const BlockEvent& event : events) {
    if (event.step == BlockEvent::Step::kBegin) {
      require(blocks.empty() || blocks.back().complete, "blocks never overlap");
      blocks.emplace_back();
    }
    require(event.block + 1 == blocks.size() && !blocks.back().complete, "an event belongs to the open block");
    require(to_valid_utf8(event.delta) == event.delta, "a delta is whole characters");
    blocks.back().text += event.delta;
    blocks.back().complete = event.step == BlockEvent::Step::kEnd;
  }
}

/// Feeds the text in pieces of up to `most` bytes, and as many more as a character needs.
std::vector<Block> parse(std::string_view text, const Setting& setting, std::size_t most) {
  static const ToolTypes types = read_tool_types(kTools);
  OutputParser parser(setting.starts_in_reasoning, {types, setting.single_call});
  std::minstd_rand random(text.size());
  std::vector<Block> streamed;
  while (!text.empty()) {
    std::size_t size = most >= text.size() ? text.size() : 1 + random() % most;
    while (incomplete_utf8_tail(text.substr(0, size)) > 0) ++size;
    parser.push(text.substr(0, size));
    text.remove_prefix(size);
    replay(parser.take_events(), streamed);
  }
  parser.finish(setting.ending);
  replay(parser.take_events(), streamed);
  require(streamed.size() == parser.blocks().size(), "each block is announced");
  for (std::size_t index = 0; index < streamed.size(); ++index) {
    const Block& block = parser.blocks()[index];
    require(streamed[index].text == block.text && streamed[index].complete == block.complete, "the deltas add up");
    if (block.kind != Block::Kind::kCall || !block.complete) continue;
    require(nlohmann::json::parse(block.text, nullptr, false).is_object(), "a whole call's arguments are an object");
  }
  return parser.blocks();
}

}  // namespace

Corpus corpus() {
  const std::string open = "<tool_call>\n<function=f>\n";
  const std::string close = "</function>\n</tool_call>";
  return {.seeds = {"Hm.\n</think>\n\nOk é.\n\n" + open + "<parameter=s>\n\"a\"\\\n</parameter>\n" + close,
                    open + "<parameter=n>\n1.5\n</parameter>\n<parameter=o>\nNone\n</parameter>\n" + close + "\n" +
                        open + "<parameter=a>\n[1, {\"b\": \"🙂\"}]\n</parameter>\n" + close,
                    "```xml\n" + open + close + "\n```\nUse `<tool_call>`.\n<function=f>\n" + close},
          .words = {"<tool_call>", "</tool_call>", "<function=f>", "</function>", "<parameter=s>", "<parameter=n>",
                    "</parameter>", "</think>", "\n", "```", "`", "null", "\xEF\xBB\xBF"}};
}

void test_one_input(std::string_view input) {
  const std::string text = to_valid_utf8(input);  // As the engine gives it.
  const std::size_t bits = std::hash<std::string_view>()(input);
  const Setting setting{(bits & 1U) != 0, (bits & 6U) == 0, (bits & 8U) != 0 ? Ending::kNatural : Ending::kCutOff};
  const std::vector<Block> whole = parse(text, setting, text.size());
  for (const std::size_t most : {1, 12}) {
    const std::vector<Block> cut = parse(text, setting, most);
    require(std::ranges::equal(whole, cut, same), "the pieces do not matter");
  }
}

}  // namespace tandem::fuzz
