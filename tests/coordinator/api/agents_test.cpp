// What coding agents send: late tools, summaries, prefills, and items that must reach the model.
#include "coordinator/api/paths.hpp"
#include "tests/coordinator/api/fixture.hpp"
#include "tests/coordinator/grammar/spelling.hpp"

namespace tandem::api {
namespace {

const std::string kAsks = R"({"role":"user","content":"Go"})";
const std::string kAnswers = R"({"role":"assistant","content":"Ok."})";

/// Whether the later prompt goes on from the earlier one's last message.
bool extends(const std::string& later, const std::string& earlier) {
  return later.starts_with(earlier.substr(0, earlier.rfind("<|im_start|>")));
}

std::string turns(const std::string& path, const std::string& list) {
  return (path == kResponses ? R"("input":[)" : R"("messages":[)") + list + "]";
}

std::string two_tools(const std::string& path) {
  return path == kChat ? R"("tools":[{"function":{"name":"f"}},{"function":{"name":"g"}}],)"
                       : R"("tools":[{"name":"f"},{"name":"g"}],)";
}

struct Agent : Fixture {
  bool may_call(const std::string& path, const std::string& members, const std::string& tool) {
    const auto constraint = submitted(path, R"("enable_thinking":false,)" + members).constraint;
    const std::string reply = "<tool_call>\n<function=" + tool + ">\n</function>\n</tool_call>";
    return !constraint || testing::allows(*constraint, tokenizer, reply);
  }
};

TEST_CASE_FIXTURE(Agent, "a deferred tool is shown once, at the result that loads it") {
  const std::string before = submitted_text(kMessages, R"("tools":[{"name":"find"}],)" + turns(kMessages, kAsks));
  const std::string tools = R"("tools":[{"name":"find"},{"name":"f","description":"Late.","defer_loading":true}],)";
  CHECK(submitted_text(kMessages, tools + turns(kMessages, kAsks)) == before);
  const std::string search =
      R"(,{"role":"assistant","content":[{"type":"tool_use","name":"find"}]},{"role":"user",)"
      R"("content":[{"type":"tool_result","content":[{"type":"tool_reference","tool_name":"f"}]}]})";
  const std::string members = tools + turns(kMessages, kAsks + search + search);
  const std::string after = submitted_text(kMessages, members);
  CHECK(extends(after, before));
  CHECK(contains(after, "Late."));
  CHECK(after.find("Late.") == after.rfind("Late."));
  script = calls("f");
  CHECK(call(kMessages, members)["stop_reason"] == "tool_use");
}

TEST_CASE_FIXTURE(Agent, "deferred tools that nothing could load are shown at once") {
  const std::string deferred = R"({"name":"f","description":"Late.","defer_loading":true}])";
  CHECK(contains(submitted_text(kMessages, R"("tools":[{"name":"g"},{"type":"tool_search_tool_regex"},)" + deferred),
                 "Late."));
  CHECK(contains(submitted_text(kResponses, R"("tools":[{"type":"tool_search"},)" + deferred), "Late."));
  CHECK_FALSE(contains(
      submitted_text(kResponses, R"("tools":[{"type":"tool_search","execution":"client"},)" + deferred), "Late."));
}

TEST_CASE_FIXTURE(Agent, "tools in Responses' items are shown where they arrive, with the format of calls") {
  const std::string before = submitted_text(kResponses, turns(kResponses, kAsks));
  for (const std::string type : {"additional_tools", "tool_search_output"}) {
    const std::string item = R"(,{"type":")" + type + R"(","tools":[{"name":"f","description":"Late."}]})";
    const std::string after = submitted_text(kResponses, turns(kResponses, kAsks + "," + kAnswers + item));
    CHECK(extends(after, before));
    CHECK(contains(after, "Late."));
    CHECK(contains(after, "<function=example_function_name>"));
  }
  CHECK(
      submitted_text(kResponses, turns(kResponses, R"({"type":"additional_tools","tools":[{"name":"f"}]},)" + kAsks)) ==
      submitted_text(kResponses, R"("tools":[{"name":"f"}],)" + turns(kResponses, kAsks)));
}

TEST_CASE_FIXTURE(Agent, "a choice of no tools or of some masks calls, and leaves the prompt alone") {
  for (const std::string& path : {kChat, kMessages, kResponses}) {
    const std::string choice = two_tools(path) + R"("tool_choice":)";
    const std::string only_g = choice + R"({"type":"allowed_tools","tools":[{"name":"g"}]})";
    for (const std::string& members : {choice + R"({"type":"none"})", only_g}) {
      CHECK(submitted_text(path, members) == submitted_text(path, choice + "null"));
      CHECK_FALSE(may_call(path, members, "f"));
    }
    CHECK(may_call(path, only_g, "g"));
  }
}

TEST_CASE_FIXTURE(Agent, "a summary request without tools gets its conversation's back, and cannot call them") {
  for (const std::string& path : {kChat, kMessages, kResponses}) {
    const std::string key = path == kMessages ? R"("metadata":{"user_id":"s"},)" : R"("prompt_cache_key":"k",)";
    const std::string summary = turns(path, kAsks + "," + kAnswers + R"(,{"role":"user","content":"Sum up."})");
    const std::string before = submitted_text(path, key + two_tools(path) + turns(path, kAsks));
    CHECK(extends(submitted_text(path, key + summary), before));
    CHECK_FALSE(may_call(path, key + summary, "f"));
    const std::string other = turns(path, R"({"role":"user","content":"Else"},)" + kAnswers + "," + kAsks);
    for (const std::string& members : {summary, key + other})
      CHECK_FALSE(contains(submitted_text(path, members), "<tools>"));
  }
}

TEST_CASE_FIXTURE(Agent, "a Messages reply names the model that was asked for") {
  CHECK(call(kMessages, R"("model":"claude-x")")["model"] == "claude-x");
  CHECK(call(kMessages)["model"] == "tiny");
}

TEST_CASE_FIXTURE(Agent, "a compaction is one item, which later stands for the conversation") {
  script = {says("Hm.\n</think>\n\nIn short."), ends(FinishReason::kStopToken)};
  const std::string members = turns(kResponses, kAsks + R"(,{"type":"compaction_trigger"})");
  CHECK(
      types(named_events(kResponses, members)) ==
      "response.created response.in_progress response.output_item.added response.output_item.done response.completed");
  const Json output = call(kResponses, members)["output"];
  REQUIRE(output.size() == 1);
  CHECK(contains(submitted_text(kResponses, turns(kResponses, to_text(output[0]))), "In short."));
}

TEST_CASE_FIXTURE(Agent, "reasoning is continued from a prefill in any spelling") {
  script = {says(" so\n</think>\n\nYes"), ends(FinishReason::kStopToken)};
  const std::vector<std::array<std::string, 2>> prefills = {
      {kChat, R"({"role":"assistant","content":"<think>\nWell,"})"},
      {kChat, R"({"role":"assistant","reasoning_content":"Well,"})"},
      {kMessages, R"({"role":"assistant","content":[{"type":"thinking","thinking":"Well,"}]})"},
      {kResponses, R"({"type":"reasoning","summary":[{"text":"Well,"}]})"}};
  for (const auto& [path, prefill] : prefills) {
    const engine::Request request = submitted(path, turns(path, kAsks + "," + prefill));
    CHECK(tokenizer.decode(request.prompt).ends_with("Go<|im_end|>\n<|im_start|>assistant\n<think>\nWell,"));
    CHECK(request.starts_in_reasoning);
  }
  CHECK(prompt(turns(kChat, kAsks + R"(,{"role":"assistant","content":"<think>Well.</think> So"})"))
            .ends_with("assistant\n<think>\nWell.\n</think>\n\nSo"));
}

TEST_CASE_FIXTURE(Agent, "what agents send reaches the model") {
  const auto in_message = [](const std::string& role, const std::string& parts) {
    return R"({"role":")" + role + R"(","content":[)" + parts + "]}";
  };
  const std::vector<std::array<std::string, 3>> cases = {
      {kResponses,
       R"({"type":"agent_message","author":"/a","content":[{"type":"encrypted_content","encrypted_content":"X"}]})",
       "From /a:\nX"},
      {kResponses, R"({"type":"shell_call","call_id":"c","action":{"commands":["ls"]}})",
       "<function=shell>\n<parameter=commands>\n[\"ls\"]"},
      {kResponses, R"({"type":"shell_call_output","output":[{"stdout":"X"}]})", R"("stdout":"X")"},
      {kResponses, R"({"type":"file_search_call","queries":["q"],"results":[{"text":"X"}]})", R"("text":"X")"},
      {kResponses, R"({"type":"mcp_call","name":"f","arguments":"{}","error":"X"})", "The call failed:\nX"},
      {kResponses, in_message("user", R"({"type":"input_file","filename":"a.txt","file_data":"77u/WA0KWQ=="})"),
       "a.txt\nX\nY"},
      {kChat, in_message("user", R"({"type":"file","file":{"file_data":"data:text/plain;base64,//5YAOkA"}},"Y")"),
       "Xé\n\nY"},
      {kChat, in_message("user", R"({"type":"file","file":{"file_data":"AAEC"}})"), "[file left out: it is neither"},
      {kChat, in_message("assistant", R"({"type":"thinking","thinking":[{"text":"X"}]},"Y")"), "X\n</think>\n\nY"},
      {kChat, R"({"role":"tool","is_error":true,"content":"X"})", "The call failed:\nX"},
      {kMessages, in_message("user", R"({"type":"tool_result","is_error":true,"content":"X"})"), "The call failed:\nX"},
      {kMessages, in_message("user", R"({"type":"search_result","title":"T","source":"S","content":[{"text":"X"}]})"),
       "T\nS\nX"},
      {kMessages, in_message("user", R"({"type":"document","title":"T","source":{"type":"content","content":"X"}})"),
       "T\nX"},
      {kMessages,
       in_message("assistant", R"({"type":"server_tool_use","name":"web_search"},{"type":"web_search_tool_result",)"
                               R"("content":[{"type":"web_search_result","title":"T","url":"U"}]},{"text":"X"})"),
       "</tool_call><|im_end|>\n<|im_start|>user\n<tool_response>\nT\nU\n</"
       "tool_response><|im_end|>\n<|im_start|>assistant"}};
  for (const auto& [path, item, expected] : cases) {
    const std::string text = submitted_text(path, turns(path, kAsks + "," + item + "," + kAsks));
    CHECK_MESSAGE(contains(text, expected), text);
  }
}

TEST_CASE("the members that nothing has read are known, two levels deep") {
  Body body(R"({"a":{"b":1,"c":2},"d":{"e":3},"f":4,"g":null})");
  CHECK(body.root()["a"]["b"].present());
  CHECK(body.root()["d"].present());
  CHECK(body.root().unread() == std::vector<std::string>{"a.c", "f"});
}

TEST_CASE_FIXTURE(Agent, "other servers' names for settings work") {
  CHECK(submitted(kChat, R"("repeat_penalty":1.5)").sampling.repetition_penalty == 1.5);
  CHECK(submitted(kChat, R"("repeat_penalty":0)").sampling.repetition_penalty == 1);
  CHECK(prompt(R"("think":false)") == prompt(R"("reasoning_effort":"Off")"));
  CHECK(prompt(R"("think":"low")") == prompt(R"("reasoning_effort":"minimal")"));
  for (const std::string top : {"ultra", "x-high", "yet unknown"})
    CHECK(prompt(R"("reasoning_effort":")" + top + '"') == prompt(""));
}

TEST_CASE_FIXTURE(Agent, "every protocol counts the reasoning's tokens, and /status lists the requests") {
  std::get<Finish>(script.back()).reasoning_tokens = 3;
  std::get<Finish>(script.back()).cache = {.cached_tokens = 4, .shared_tokens = 6, .message = 2};
  CHECK(call(kChat)["usage"]["completion_tokens_details"]["reasoning_tokens"] == 3);
  CHECK(call(kMessages)["usage"]["output_tokens_details"]["thinking_tokens"] == 3);
  Json last = call(kResponses);
  CHECK(last["usage"]["output_tokens_details"]["reasoning_tokens"] == 3);
  Json finished = Json::parse(get("/status").body)["finished"];
  REQUIRE(finished.size() == 3);
  CHECK(finished[0]["id"] == last["id"]);
  CHECK(finished[0]["shared_tokens"] == 6);
  CHECK(finished[0]["changed_message"] == 2);
}

TEST_CASE_FIXTURE(Agent, "Responses gives the log-probabilities of the answer's text, and marks text that is cut") {
  script = {says("Hm.\n</think>\n\nYe"), says("s"), ends(FinishReason::kLength)};
  Json item = call(kResponses, R"("top_logprobs":1)")["output"][1];
  CHECK(item["status"] == "incomplete");
  Json& whole = item["content"][0]["logprobs"];
  REQUIRE(whole.size() == 3);
  CHECK(whole[0]["token"] == "Y");
  Json streamed = Json::array();
  for (Json& event : named_events(kResponses, R"("include":["message.output_text.logprobs"])")) {
    if (event["type"] == "response.output_text.delta")
      streamed.insert(streamed.end(), event["logprobs"].begin(), event["logprobs"].end());
  }
  CHECK(streamed == whole);
}

TEST_CASE("slips in a base URL are mended") {
  for (const char* path : {"/messages", "//v1//messages/", "/v1/v1/messages"}) CHECK(mend_path(path) == kMessages);
  CHECK(mend_path("/v1/health") == "/health");
  for (const char* path : {"/", "/v1", "/panel/app.js", "/v1/models/owner/name"}) CHECK(mend_path(path) == path);
}

TEST_CASE_FIXTURE(Agent, "clients' probes get the answers that they expect") {
  CHECK(get(kResponses, "Connection: Upgrade\r\nUpgrade: WebSocket\r\n").status == 426);
  CHECK(get("/api/hello").status == 200);
  CHECK(Json::parse(get("/props").body)["default_generation_settings"]["n_ctx"] == 4096);
  CHECK(
      contains(get("/models", "Origin: tauri://localhost\r\n").head, "Access-Control-Allow-Origin: tauri://localhost"));
  CHECK(Client(port()).ask("OPTIONS /v1/messages HTTP/1.1\r\nOrigin: http://tauri.localhost\r\n\r\n").status == 200);
  CHECK_FALSE(contains(get("/models", "Origin: moz-extension://a\r\n").head, "Access-Control"));
}

}  // namespace
}  // namespace tandem::api
