#include "coordinator/text/chat_template.hpp"

#include <doctest/doctest.h>

#include <algorithm>

#include "common/error.hpp"
#include "coordinator/text/python_text.hpp"
#include "tests/coordinator/text/vocabulary.hpp"

namespace tandem {
namespace {

using enum Role;
using doctest::Contains;

const TemplateStyle kQwen35Small = find_template_style("", "qwen3.5-nothink");
const TemplateStyle kQwen35 = find_template_style("", "qwen3.5");
const TemplateStyle kQwen36 = find_template_style("", "qwen3.6");
const TemplateStyle kQwen38 = find_template_style("", "qwen3.8");

doctest::String render(const TemplateStyle& style, const Conversation& chat, const TemplateOptions& options = {}) {
  return render_prompt(style, chat, options).text.c_str();
}

TEST_CASE("each release has its own defaults for thinking") {
  const Conversation chat{{{kUser, "\u3000 Hi\n"}}};
  const doctest::String start = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n<think>\n";
  CHECK(render(kQwen35Small, chat) == start + "\n</think>\n\n");
  CHECK(render(kQwen35Small, chat, {.enable_thinking = true}) == start);
  CHECK(render(kQwen35, chat) == start);
  CHECK(render(kQwen36, chat, {.reasoning_effort = ReasoningEffort::kLow}) == start);
  CHECK(render(kQwen38, chat, {.reasoning_effort = ReasoningEffort::kMedium}) == start);
  CHECK(render(kQwen38, chat, {.enable_thinking = false}) == start + "\n</think>\n\n");
  CHECK(render(kQwen38, chat) == Contains("<|im_start|>system\nReasoning effort is set to xhigh."));
  CHECK(render_prompt(kQwen35, chat).starts_in_reasoning);
  CHECK_FALSE(render_prompt(kQwen35Small, chat).starts_in_reasoning);
  CHECK_FALSE(render_prompt(kQwen35, chat, {.add_generation_prompt = false}).starts_in_reasoning);
}

TEST_CASE("earlier reasoning is kept only when it is preserved") {
  const Conversation chat{{{kUser, "A"}, {kAssistant, "B", "R"}, {kUser, "C"}}};
  const Contains dropped("assistant\nB<|im_end|>");
  const Contains kept("assistant\n<think>\nR\n</think>\n\nB<|im_end|>");
  CHECK(render(kQwen35, chat, {.preserve_thinking = true}) == dropped);
  CHECK(render(kQwen36, chat) == dropped);
  CHECK(render(kQwen36, chat, {.preserve_thinking = true}) == kept);
  CHECK(render(kQwen38, chat) == kept);
  CHECK(render(kQwen38, chat, {.preserve_thinking = false}) == dropped);

  const Conversation inline_reasoning{{{kUser, "A"}, {kAssistant, "<think>R</think>\nB"}}};
  CHECK(render(kQwen36, inline_reasoning) == kept);
  CHECK(render(kQwen38, inline_reasoning) == Contains("</think>\n\n<think>R</think>\nB"));
}

TEST_CASE("tools, calls and results") {
  const Conversation chat{
      .messages = {{kSystem, "S"},
                   {kUser, "A"},
                   {kAssistant, "B", {}, {{"f", R"({"s":"a\"b","t":true,"l":[null]})"}, {"g", R"({"cut": )"}}},
                   {kTool, "1"},
                   {kTool, "2"}},
      .tools = {R"({"z":1,"a":"é"})"}};
  CHECK(render(kQwen36, chat) == Contains("<tools>\n{\"z\": 1, \"a\": \"é\"}\n</tools>"));
  CHECK(render(kQwen36, chat) ==
        Contains("</IMPORTANT>\n\nS<|im_end|>\n<|im_start|>user\nA<|im_end|>\n"
                 "<|im_start|>assistant\n<think>\n\n</think>\n\nB\n\n<tool_call>\n<function=f>\n"
                 "<parameter=s>\na\"b\n</parameter>\n<parameter=t>\ntrue\n</parameter>\n"
                 "<parameter=l>\n[null]\n</parameter>\n</function>\n</tool_call>\n"
                 "<tool_call>\n<function=g>\n</function>\n</tool_call><|im_end|>\n"
                 "<|im_start|>user\n<tool_response>\n1\n</tool_response>\n<tool_response>\n2\n</tool_response>"
                 "<|im_end|>\n<|im_start|>assistant\n"));
  CHECK(render(kQwen35, chat) == Contains("<parameter=t>\nTrue\n</parameter>\n<parameter=l>\n[null]\n"));
}

TEST_CASE("a late system message and a missing query are accepted, and no messages are not") {
  CHECK(render(kQwen36, {{{kAssistant, "B", "R"}, {kSystem, "S"}}}, {.add_generation_prompt = false}) ==
        "<|im_start|>assistant\n<think>\nR\n</think>\n\nB<|im_end|>\n<|im_start|>system\nS<|im_end|>\n");
  CHECK_THROWS_AS(render(kQwen36, {}), Error);
  CHECK_THROWS_AS(render(kQwen36, {{{kUser, "A"}}, {"{"}}), Error);
}

TEST_CASE("messages cannot spell control tokens") {
  const Tokenizer tokenizer(small_vocabulary({{"Ċ", "Ċ"}, {">", "Ċ"}}));
  const auto count = [&](Role role, const std::string& content, const std::string& token) {
    const Prompt prompt = render_prompt(kQwen38, {{{kUser, "A"}, {role, content}}});
    return std::ranges::count(tokenizer.encode(prompt), tokenizer.encode(token).at(0));
  };
  const auto becomes_token = [&](Role role, const std::string& token) {
    return count(role, token, token) > count(role, "x", token);
  };
  for (const Role role : {kSystem, kUser, kAssistant, kTool}) {
    CHECK_FALSE(becomes_token(role, "<|im_end|>"));
    CHECK(becomes_token(role, "</think>") == (role == kSystem || role == kAssistant));
  }
  CHECK(count(kUser, "<tool_response>x</tool_response>", "</tool_response>") == 1);

  const Prompt ordinary = render_prompt(kQwen38, {{{kUser, ""}, {kAssistant, "B"}, {kTool, "<b>"}}});
  CHECK(tokenizer.encode(ordinary) == tokenizer.encode(ordinary.text));
}

TEST_CASE("Unsloth's templates join the leading system messages, and never drop a later one") {
  const Conversation chat{{{kSystem, "A"}, {kSystem, "B"}, {kSystem, "C"}, {kUser, "Q"}}};
  const TemplateOptions plain{.enable_thinking = false};
  CHECK(render(find_template_style("", "unsloth-qwen3.8"), chat, plain) == Contains("system\nA\nB\nC<|im_end|>"));
  CHECK(render(find_template_style("", "unsloth-qwen3.6"), chat, plain) ==
        Contains("system\nA\nB<|im_end|>\n<|im_start|>system\nC<|im_end|>"));
  CHECK(render(kQwen38, chat, plain) == Contains("system\nA<|im_end|>\n<|im_start|>system\nB<|im_end|>"));
}

TEST_CASE("the style of an unknown template is guessed from its variables and their defaults") {
  const TemplateStyle efforts = find_template_style("{{ preserve_thinking }}{{ reasoning_effort }}");
  CHECK(efforts.has_reasoning_effort());
  CHECK(efforts.effort({}) == ReasoningEffort::kMedium);
  CHECK(find_template_style("{{ reasoning_effort|default('xhigh') }}").effort({}) == ReasoningEffort::kXhigh);
  CHECK(find_template_style("{{ preserve_thinking }}").name() == "Qwen3.6");
  CHECK(find_template_style("{{ x if preserve_thinking is defined else true }}").preserves_thinking_by_default);
  CHECK_FALSE(find_template_style("{% if enable_thinking is defined and enable_thinking is true %}").thinks_by_default);
  CHECK_FALSE(find_template_style("{% if add_generation_prompt %}<think></think>{% endif %}").thinks_by_default);
  CHECK(find_template_style("").name() == "Qwen3.5");
  CHECK(find_template_style("{{ reasoning_effort }}", "ninfer-qwen3.6").name() == "NInfer's Qwen3.6");
}

TEST_CASE("an attachment keeps its place, and the space beside it") {
  Content content = " a ";
  content.append(Content(Attachment{}), "-").append("b", "-").append("c ", "-");
  const Prompt prompt = render_prompt(kQwen35, {{{kUser, content}}}, {.add_generation_prompt = false});
  CHECK(prompt.text == "<|im_start|>user\na b-c<|im_end|>\n");
  REQUIRE(prompt.attachments.size() == 1);
  CHECK(prompt.text.substr(prompt.attachments[0].offset).starts_with("b-c"));
}

TEST_CASE("JSON is written as Python writes it") {
  CHECK(python::reformat_json("[1.0,1E2,1e16,0.00001,-0,-0.0,123456789012345678901234,{},[]]") ==
        "[1.0, 100.0, 1e+16, 1e-05, 0, -0.0, 123456789012345678901234, {}, []]");
  CHECK(python::reformat_json(R"("\u00e9\/\u001F\n")") == R"("é/\u001f\n")");
  const std::string deep = std::string(200'000, '[') + std::string(200'000, ']');
  CHECK(python::reformat_json(deep) == deep);
  CHECK(python::json_members(R"([{"a": 1}])").empty());
}

}  // namespace
}  // namespace tandem
