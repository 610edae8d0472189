// Each protocol's spellings of formats, forced calls and thinking budgets.
#include "tests/coordinator/api/fixture.hpp"
#include "tests/coordinator/grammar/spelling.hpp"

namespace tandem::api {
namespace {

const std::string kSchema = R"({"type":"object","properties":{"ok":{"type":"boolean"}},"required":["ok"]})";
const std::string kPlain = R"("enable_thinking":false,)";
const std::string kThinking = R"("enable_thinking":true,)";

std::string call_of(const std::string& name) {
  return "<tool_call>\n<function=" + name + ">\n</function>\n</tool_call>";
}

std::string tools_f_and_g(const std::string& path) {
  return path == kChat ? R"("tools":[{"function":{"name":"f"}},{"function":{"name":"g"}}],)"
                       : R"("tools":[{"name":"f"},{"name":"g"}],)";
}

struct Bound : Fixture {
  using Fixture::Fixture;

  bool allows(const std::string& path, const std::string& members, const std::string& reply) {
    const auto constraint = submitted(path, members).constraint;
    return !constraint || testing::allows(*constraint, tokenizer, reply);
  }
};

using Spellings = std::vector<std::array<std::string, 2>>;

TEST_CASE_FIXTURE(Bound, "an output schema binds the reply in every protocol") {
  const std::string flat = R"({"type":"json_schema","schema":)" + kSchema + "}";
  const std::string nested = R"("response_format":{"type":"json_schema","json_schema":{"schema":)" + kSchema + "}}";
  for (const auto& [path, members] : Spellings{{kChat, nested},
                                               {kCompletions, nested},
                                               {kResponses, R"("text":{"format":)" + flat + "}"},
                                               {kMessages, R"("output_config":{"format":)" + flat + "}"},
                                               {kMessages, R"("output_format":)" + flat}}) {
    CHECK(allows(path, kPlain + members, R"({"ok": true})"));
    CHECK_FALSE(allows(path, kPlain + members, R"({"ok": 1})"));
  }
  CHECK(allows(kChat, nested, "Hm.\n</think>\n\n{\"ok\":false}"));
  CHECK_FALSE(submitted(kChat, kPlain + kChatTools).constraint);
}

TEST_CASE_FIXTURE(Bound, "a reply that must be JSON may still call a tool, and starts a new turn") {
  const std::string members = kPlain + tools_f_and_g(kChat) + R"("response_format":{"type":"json_object"})";
  CHECK(allows(kChat, members, R"({"a":[1]})"));
  CHECK(allows(kChat, members, call_of("g")));
  CHECK_FALSE(allows(kChat, members, "[1]"));
  const std::string history = R"(,"messages":[{"role":"user","content":"Hi"},{"role":"assistant","content":"{"}])";
  CHECK(prompt(members + history).ends_with("</think>\n\n"));
}

TEST_CASE_FIXTURE(Bound, "a required call is one of the tools, and others may follow it") {
  for (const auto& [path, choice] :
       Spellings{{kChat, R"("required")"}, {kResponses, R"("required")"}, {kMessages, R"({"type":"any"})"}}) {
    const std::string members = kPlain + tools_f_and_g(path) + R"("tool_choice":)" + choice;
    CHECK(allows(path, members, call_of("g") + "\n" + call_of("f")));
    CHECK_FALSE(allows(path, members, call_of("h")));
    CHECK_FALSE(allows(path, members, "No."));
  }
}

TEST_CASE_FIXTURE(Bound, "a named tool is the only one called, but the prompt stays the same") {
  for (const auto& [path, choice] : Spellings{
           {kChat, R"({"type":"function","function":{"name":"g"}})"},
           {kChat,
            R"({"type":"allowed_tools","allowed_tools":{"mode":"required","tools":[{"function":{"name":"g"}}]}})"},
           {kResponses, R"({"type":"function","name":"g"})"},
           {kResponses, R"({"type":"allowed_tools","mode":"required","tools":[{"name":"g"},{"type":"web_search"}]})"},
           {kMessages, R"({"type":"tool","name":"g"})"}}) {
    const std::string members = kPlain + tools_f_and_g(path) + R"("tool_choice":)";
    CHECK(allows(path, members + choice, call_of("g")));
    CHECK_FALSE(allows(path, members + choice, call_of("f")));
    CHECK(submitted_text(path, members + choice) == submitted_text(path, members + "null"));
  }
}

TEST_CASE_FIXTURE(Bound, "a strict tool's arguments are bound when the model chooses to call it") {
  for (const auto& [path, tool] :
       Spellings{{kChat, R"({"function":{"name":"f","strict":true,"parameters":)" + kSchema + "}}"},
                 {kResponses, R"({"name":"f","strict":true,"parameters":)" + kSchema + "}"},
                 {kMessages, R"({"name":"f","strict":true,"input_schema":)" + kSchema + "}"}}) {
    const std::string members = kPlain + R"("tools":[)" + tool + "]";
    CHECK(allows(path, members, "Any text"));
    CHECK(allows(path, members,
                 "<tool_call>\n<function=f>\n<parameter=ok>\nTrue\n</parameter>\n</function>\n</tool_call>"));
    CHECK_FALSE(allows(path, members, call_of("f")));
  }
}

TEST_CASE_FIXTURE(Bound, "an output schema is shown only if it has descriptions") {
  const std::string format = R"("response_format":{"type":"json_schema","schema":)";
  CHECK(prompt(format + kSchema + "}") == prompt(""));
  CHECK(contains(prompt(format + R"({"items":{"description":"Overdue?"}}})"), "Overdue?"));
}

TEST_CASE_FIXTURE(Bound, "Chat Completions has custom tools, which get raw input") {
  const std::string tools = R"("tools":[{"function":{"name":"f"}},{"type":"custom","custom":{"name":"patch"}}])";
  script = calls("patch", "input");
  const Json message = call(kChat, tools)["choices"][0]["message"];
  CHECK(message["tool_calls"].at(0)["custom"] == Json{{"name", "patch"}, {"input", "ab"}});
  const std::vector<Json> events = stream(kChat, tools);
  CHECK(contains(to_text(events), R"("type":"custom","custom":{"name":"patch","input":"ab"},"index":0)"));
  const std::string history = R"(,"messages":[{"role":"user","content":"Hi"},)" + to_text(message) + "]";
  CHECK(contains(prompt(tools + history), "<function=patch>\n<parameter=input>\nab\n"));
  CHECK_FALSE(
      allows(kChat, kPlain + tools + R"(,"tool_choice":{"type":"custom","custom":{"name":"patch"}})", call_of("f")));
}

TEST_CASE("a thinking budget has many spellings, and a default") {
  RequestDefaults defaults;
  defaults.thinking_budget = 1;
  Bound fixture(defaults);
  for (const auto& [path, members] : Spellings{{kChat, R"("thinking_budget":3)"},
                                               {kChat, R"("thinking_token_budget":3)"},
                                               {kChat, R"("chat_template_kwargs":{"thinking_budget":3})"},
                                               {kResponses, R"("reasoning":{"max_tokens":3})"},
                                               {kMessages, R"("thinking":{"type":"enabled","budget_tokens":3})"}}) {
    CHECK(fixture.allows(path, kThinking + members, "abc\n</think>\n\nYes"));
    CHECK_FALSE(fixture.allows(path, kThinking + members, "abcd"));
  }
  CHECK_FALSE(fixture.allows(kChat, "", "ab"));
  CHECK(fixture.allows(kChat, R"("thinking_budget":-1)", "abcd</think>Yes"));
  CHECK_FALSE(fixture.submitted(kChat, R"("enable_thinking":false)").constraint);
}

}  // namespace
}  // namespace tandem::api
