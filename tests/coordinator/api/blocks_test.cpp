// Messages and Responses, whose replies are rows of blocks.
#include "tests/coordinator/api/fixture.hpp"

namespace tandem::api {
namespace {

TEST_CASE_FIXTURE(Fixture, "a Messages stream opens and closes each block") {
  script = calls("f");
  auto events = named_events(kMessages, R"("thinking":{"type":"adaptive"},"tools":[{"name":"f"}])");
  CHECK(types(events) ==
        "message_start content_block_start content_block_delta content_block_delta content_block_stop "
        "content_block_start content_block_delta content_block_stop "
        "content_block_start content_block_delta content_block_stop message_delta message_stop");
  CHECK(events[3]["delta"]["type"] == "signature_delta");
  CHECK(to_text(events[8]["content_block"]["input"]) == "{}");
  CHECK(events[11]["delta"]["stop_reason"] == "tool_use");
  CHECK(events[11]["usage"]["input_tokens"] == 10);
}

TEST_CASE_FIXTURE(Fixture, "one conversation gives one prompt in all three protocols") {
  const std::string expected = prompt(
      R"("tools":[{"type":"function","function":{"name":"f","parameters":{}}}],"messages":[)"
      R"({"role":"system","content":"Be brief."},{"role":"user","content":"Go"},{"role":"assistant","content":"Ok.",)"
      R"("reasoning":"Hm.","tool_calls":[{"function":{"name":"f","arguments":{"a":1}}}]},)"
      R"({"role":"tool","content":[{"type":"image"}]},{"role":"system","content":"Late."}])");
  CHECK(contains(expected, "image left out"));
  CHECK(submitted_text(
            kMessages,
            R"("thinking":{"type":"adaptive"},"tools":[{"name":"f","input_schema":{}},{"type":"web_search_1"}],)"
            R"("system":[{"text":"x-anthropic-billing-header: 1"},{"text":"Be brief."}],"messages":[)"
            R"({"role":"user","content":"Go"},{"role":"assistant","content":[{"type":"thinking","thinking":"Hm."},)"
            R"({"text":"Ok."},{"type":"tool_use","name":"f","input":{"a":1}}]},)"
            R"({"role":"user","content":[{"type":"tool_result","content":[{"type":"image"}]}]},)"
            R"({"role":"system","content":"Late."}])") == expected);
  CHECK(submitted_text(
            kResponses,
            R"("tools":[{"name":"f","parameters":{}},{"type":"web_search"}],"instructions":"Be brief.","input":[)"
            R"({"role":"user","content":"Go"},{"type":"reasoning","encrypted_content":"tandem:Hm."},)"
            R"({"role":"assistant","content":"Ok."},{"type":"function_call","name":"f","arguments":"{\"a\":1}"},)"
            R"({"type":"function_call_output","output":[{"type":"image"}]},{"role":"developer","content":"Late."}])") ==
        expected);
}

TEST_CASE_FIXTURE(Fixture, "Messages has errors of its own shape") {
  CHECK(Json::parse(get(kMessages).body)["type"] == "error");
  CHECK(contains(post(kMessages, R"("tools":[{"type":"web_search_1"}])").body, "web_search_1"));
  script = {engine::Failure{"rank 1 died"}};
  CHECK(named_events(kMessages, R"("max_tokens":1)").back()["error"]["type"] == "api_error");
}

TEST_CASE_FIXTURE(Fixture, "a Responses stream announces items and parts, and numbers its events") {
  script = calls("mcp__f");
  auto events = named_events(kResponses, R"("reasoning":{"summary":"auto"},)"
                                         R"("tools":[{"type":"namespace","name":"mcp","tools":[{"name":"f"}]}])");
  for (std::size_t index = 0; index < events.size(); ++index) {
    CHECK(events[index]["sequence_number"] == index);
    events[index]["type"] = events[index]["type"].get<std::string>().substr(std::string("response.").size());
  }
  CHECK(types(events) ==
        "created in_progress output_item.added reasoning_summary_part.added reasoning_summary_text.delta "
        "reasoning_summary_text.done reasoning_summary_part.done output_item.done "
        "output_item.added content_part.added output_text.delta output_text.done content_part.done output_item.done "
        "output_item.added function_call_arguments.delta function_call_arguments.done output_item.done completed");
  Json item = events.back()["response"]["output"][2];
  CHECK(item == events[events.size() - 2]["item"]);
  CHECK(item["namespace"] == "mcp");
  CHECK(item["name"] == "f");
}

TEST_CASE_FIXTURE(Fixture, "a custom tool gets raw input, and its call replays from the store as it was written") {
  script = calls("patch", "input");
  const std::string tools = R"("tools":[{"type":"custom","name":"patch"}])";
  Json first = call(kResponses, tools);
  CHECK(first["output"][2]["type"] == "custom_tool_call");
  CHECK(first["output"][2]["input"] == "ab");
  CHECK(contains(submitted_text(kResponses, tools + R"(,"previous_response_id":)" + to_text(first["id"])),
                 "Hm.\n</think>\n\nOk.\n\n<tool_call>\n<function=patch>\n<parameter=input>\nab\n</parameter>"));
  const Json unstored = call(kResponses, R"("store":false)")["id"];
  CHECK(post(kResponses, R"("previous_response_id":)" + to_text(unstored)).status == 404);
}

TEST_CASE_FIXTURE(Fixture, "a Responses stream reports an overflow inside itself") {
  refusal = engine::Refusal::Reason::kContextTooLong;
  auto events = named_events(kResponses, R"("store":false)");
  CHECK(types(events) == "response.created response.in_progress response.failed");
  CHECK(events.back()["response"]["error"]["code"] == "context_length_exceeded");
  CHECK(post(kResponses).status == 400);
}

TEST_CASE("the store forgets what was used least recently") {
  ResponseStore store({.records = 2, .bytes = 10});
  store.put({"a", {{"", "1"}}, {}, "1"});
  store.put({"b", {{"", "1"}}, {}, "1"});
  CHECK(store.find("a"));
  store.put({"c", {{"", "1"}}, {}, "1"});
  CHECK_FALSE(store.find("b"));
  store.put({"huge", {{"", "123456"}}, {}, "123456"});
  CHECK(store.find("a"));
  store.put({"d", {{"", "12345"}}, {}, "12345"});
  CHECK_FALSE(store.find("a"));
}

TEST_CASE_FIXTURE(Fixture, "tool results are put in the order of their calls") {
  const std::string expected =
      prompt(R"("enable_thinking":false,"messages":[{"role":"assistant","tool_calls":[{"function":{"name":"f"}},)"
             R"({"function":{"name":"g"}}]},{"role":"tool","content":"of f"},{"role":"tool","content":"of g"}])");
  CHECK(expected.find("of f") < expected.find("of g"));
  CHECK(submitted_text(kChat, R"("enable_thinking":false,"messages":[{"role":"assistant","tool_calls":[)"
                              R"({"id":"z","function":{"name":"f"}},{"id":"a","function":{"name":"g"}}]},)"
                              R"({"role":"tool","tool_call_id":"a","content":"of g"},)"
                              R"({"role":"tool","tool_call_id":"z","content":"of f"}])") == expected);
  CHECK(submitted_text(kMessages,
                       R"("messages":[{"role":"assistant","content":[{"type":"tool_use","id":"z","name":"f"},)"
                       R"({"type":"tool_use","id":"a","name":"g"}]},{"role":"user","content":[)"
                       R"({"type":"tool_result","tool_use_id":"a","content":"of g"},)"
                       R"({"type":"tool_result","tool_use_id":"z","content":"of f"}]}])") == expected);
  CHECK(submitted_text(kResponses,
                       R"("enable_thinking":false,"input":[{"type":"function_call","call_id":"z","name":"f"},)"
                       R"({"type":"function_call","call_id":"a","name":"g"},)"
                       R"({"type":"function_call_output","call_id":"a","output":"of g"},)"
                       R"({"type":"function_call_output","call_id":"z","output":"of f"}])") == expected);
}

TEST_CASE_FIXTURE(Fixture, "a reference stands for an item of a stored response") {
  script = calls("f");
  const std::string tools = R"("tools":[{"name":"f"}],)";
  Json first = call(kResponses, tools + R"("store":true)");
  std::string references;
  for (Json& item : first["output"]) references += R"({"type":"item_reference","id":)" + to_text(item["id"]) + "},";
  const std::string result = R"({"type":"function_call_output","output":"done"}])";
  CHECK(submitted_text(kResponses, tools + R"("input":[{"role":"user","content":"Hi"},)" + references + result) ==
        submitted_text(kResponses,
                       tools + R"("previous_response_id":)" + to_text(first["id"]) + R"(,"input":[)" + result));
  CHECK(post(kResponses, R"("input":[{"id":"rs_gone_0"},)" + result).status == 200);
  CHECK(post(kResponses, R"("input":[{"id":"msg_gone_1"},)" + result).status == 404);
}

TEST_CASE_FIXTURE(Fixture, "every protocol tells when attention saw only a window") {
  CHECK_FALSE(call(kChat).contains("kvmem"));
  std::get<Finish>(script.back()).windowed = true;
  std::get<Finish>(script.back()).retrieved_tokens = 128;
  const Json expected = {{"windowed", true}, {"retrieved_tokens", 128}};
  for (const std::string& path : {kChat, kCompletions, kMessages, kResponses}) CHECK(call(path)["kvmem"] == expected);
  CHECK(stream(kChat, R"("n":1)").back()["kvmem"] == expected);
  CHECK(named_events(kMessages, R"("n":1)")[1]["kvmem"] == expected);
  CHECK(named_events(kResponses, R"("n":1)").back()["response"]["kvmem"] == expected);
}

}  // namespace
}  // namespace tandem::api
