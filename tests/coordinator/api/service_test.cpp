// What all routes share: errors, keys, origins and cancellation.
#include "tests/coordinator/api/fixture.hpp"

namespace tandem::api {
namespace {

TEST_CASE_FIXTURE(Fixture, "bad input is a 400 that names the field") {
  const std::vector<std::array<std::string, 3>> cases = {
      {kChat, R"("temperature":"0,7","stream":true)", "temperature"},
      {kChat, R"("top_p":1.5)", "top_p"},
      {kChat, R"("max_tokens":1.5)", "max_tokens"},
      {kChat, R"("seed":"x")", "seed"},
      {kChat, R"("stop":["a",1])", "stop[1]"},
      {kChat, R"("stream_options":3)", "stream_options"},
      {kChat, R"("top_logprobs":2)", "top_logprobs"},
      {kChat, R"("reasoning_effort":7)", "reasoning_effort"},
      {kChat, R"("messages":[])", "messages"},
      {kChat, R"("messages":[7])", "messages[0]"},
      {kChat, R"("messages":[{"role":"robot"}])", "messages[0].role"},
      {kChat, R"("messages":[{"role":"user","content":[{"type":"image_url"}]}])", "messages[0].content[0].type"},
      {kChat, R"("tools":[{"type":"function"}])", "tools[0].function.name"},
      {kChat, R"("n":17)", "n"},
      {kChat, R"("thinking_budget":-2)", "thinking_budget"},
      {kResponses, R"("background":true)", "background"},
      {kResponses, R"("input":[])", "input"},
      {kResponses, R"("text":{"format":{"type":"yaml"}})", "text.format.type"},
      {kChat, R"("logit_bias":{"258":5})", "logit_bias"},
      {kChat, R"("logit_bias":{"1":101})", "logit_bias.1"},
      {kChat, R"("repetition_penalty":0)", "repetition_penalty"},
      {kChat, R"("response_format":{"type":"json_schema"})", "response_format.schema"},
      {kChat, R"("response_format":{"type":"json_schema","json_schema":{"schema":{"$ref":"#/$defs/Missing"}}})",
       "response_format.json_schema.schema"},
      {kChat, kChatTools + R"(,"tool_choice":{"type":"function","function":{"name":"g"}})", "tool_choice"},
      {kResponses, R"("tool_choice":{"type":"web_search"})", "tool_choice.type"},
      {kChat, R"("tool_choice":"required")", "tool_choice"},
      {kCompletions, R"("prompt":"")", "prompt"},
      {kCompletions, R"("prompt":[1,258])", "prompt"},
      {kCompletions, R"("prompt":["a",""])", "prompt[1]"},
      {kCompletions, R"("logprobs":21)", "logprobs"},
      {"/tokenize", "", "content"},
      {"/detokenize", R"("tokens":[-1])", "tokens"}};
  for (const auto& [path, members, field] : cases) {
    const Answer answer = post(path, members);
    CHECK(answer.status == 400);
    CHECK(Json::parse(answer.body)["error"]["param"] == field);
  }
  CHECK(post(kChat, R"("n":1,"logit_bias":{},"repetition_penalty":1.0,"stop":null,"suffix":"","new":1)").status == 200);
}

TEST_CASE_FIXTURE(Fixture, "a body that is not a sane JSON object is a 400") {
  std::string wide = "{";
  for (int i = 0; i < 5000; ++i) wide += "\"" + std::to_string(i) + "\":0,";
  const std::string deep = R"({"a":)" + std::string(200'000, '[') + std::string(200'000, ']') + "}";
  for (const std::string& body : std::vector<std::string>{"", "[]", "]}", R"({"a":"\ud8)", "{\"a\":\"\xff\"}",
                                                          R"({"a":1e999})", deep, wide + R"("a":0})"}) {
    const Answer answer = Client(port()).ask(testing::post_bytes(kChat, body));
    CHECK(answer.status == 400);
    CHECK(contains(answer.body, "the request's body"));
  }
}

TEST_CASE_FIXTURE(Fixture, "the engine's refusals come as statuses, even for a stream") {
  refusal = engine::Refusal::Reason::kContextTooLong;
  const Answer overflow = post(kCompletions, R"("stream":true)");
  CHECK(overflow.status == 400);
  CHECK(contains(overflow.body, "the engine's words"));
  CHECK(Json::parse(overflow.body)["error"]["code"] == "context_length_exceeded");
  refusal = engine::Refusal::Reason::kQueueFull;
  const Answer full = post(kChat);
  CHECK(full.status == 429);
  CHECK(contains(full.head, "Retry-After: "));
}

TEST_CASE_FIXTURE(Fixture, "a failure is a 500, or an error event once the stream has begun") {
  script = {says("a"), engine::Failure{"rank 1 died"}};
  CHECK(post(kCompletions).status == 500);
  CHECK(stream(kCompletions, R"("n":1)").back()["error"]["message"] == "rank 1 died");
}

TEST_CASE_FIXTURE(Fixture, "a client that leaves cancels its request") {
  script.clear();
  std::string members;
  SUBCASE("whole") {}
  SUBCASE("streamed") { members = R"("stream":true)"; }
  Client(port()).send(request_bytes(kChat, members));
  auto id = cancelled.get_future();
  REQUIRE(id.wait_for(std::chrono::seconds(30)) == std::future_status::ready);
  CHECK(id.get() == 42);
}

TEST_CASE_FIXTURE(Fixture, "text and tokens convert both ways") {
  CHECK(to_text(call("/tokenize", R"("content":"a<|im_end|>")")) == R"({"tokens":[97,257]})");
  CHECK(call("/tokenize", R"("content":"<|im_end|>","parse_special":false)")["tokens"].size() == 10);
  CHECK(to_text(call("/tokenize", R"("content":"aé","with_pieces":true)")["tokens"]) ==
        R"([{"id":97,"piece":"a"},{"id":195,"piece":[195]},{"id":169,"piece":[169]}])");
  CHECK(call("/detokenize", R"("tokens":[97,257])")["content"] == "a<|im_end|>");
}

TEST_CASE_FIXTURE(Fixture, "the server describes itself") {
  CHECK(Json::parse(get("/v1/models?limit=1000").body)["data"][0]["max_model_len"] == 4096);
  CHECK(Json::parse(get("/v1/models/any/name").body)["id"] == "tiny");
  CHECK(Json::parse(get("/status").body)["workers"][0]["pid"] == 123);
  CHECK(Json::parse(get("/nowhere").body).contains("error"));
  CHECK(get("/health").status == 200);
  accepting = false;
  CHECK(get("/health").status == 503);
}

TEST_CASE("every route but /health demands the key") {
  const Fixture fixture({}, "sesame");
  CHECK(fixture.get("/health").status == 200);
  CHECK(fixture.get("/metrics").status == 401);
  CHECK(fixture.post(kChat).status == 401);
  for (const std::string wrong : {"", "sesam", "sesamE", "sesamesesame"}) {
    CHECK(fixture.get("/status", "Authorization: Bearer " + wrong + "\r\n").status == 401);
  }
  CHECK(fixture.get("/status", "Authorization: bearer sesame\r\n").status == 200);
  CHECK(fixture.get("/status", "Authorization: Bearer other\r\nX-Api-Key: sesame\r\n").status == 200);
}

TEST_CASE("pages of other origins need --cors or the key") {
  const std::string foreign = "Host: 127.0.0.1:1\r\nOrigin: https://page.test\r\n";
  const Fixture keyless;
  CHECK(keyless.get("/status", foreign).status == 403);
  CHECK(keyless.get("/status", "Host: page.test:1\r\nOrigin: http://page.test:1\r\n").status == 403);
  CHECK(keyless.get("/status", "Host: 127.0.0.1:1\r\nOrigin: http://127.0.0.1:1\r\n").status == 200);
  for (const std::string sign :
       {"Referer: http://page.test:1/", "Sec-Fetch-Site: same-origin", "User-Agent: like Gecko"}) {
    CHECK(keyless.get("/metrics", "Host: page.test:1\r\n" + sign + "\r\n").status == 403);
    CHECK(keyless.get("/metrics", "Host: localhost:1\r\n" + sign + "\r\n").status == 200);
  }
  for (const std::string program : {"Sec-Fetch-Mode: cors", "Origin: http://tauri.localhost", "Origin: app://notes"}) {
    CHECK(keyless.get("/status", "Host: proxy.test\r\n" + program + "\r\n").status == 200);
  }
  const Fixture open({}, "sesame", true);
  const Answer preflight =
      Client(open.port())
          .ask("OPTIONS /v1/messages HTTP/1.1\r\n" + foreign + "Access-Control-Request-Headers: x-api-key\r\n\r\n");
  CHECK(contains(preflight.head, "Access-Control-Allow-Headers: x-api-key"));
  CHECK(contains(open.get("/status", foreign).head, "Access-Control-Allow-Origin: *"));
}

TEST_CASE("while the model loads, only /metrics answers") {
  const Service service("");
  http::Server server("127.0.0.1", 0);
  server.start(service.site());
  CHECK(Client(server.port()).ask(testing::get_bytes("/health")).status == 503);
  CHECK(Client(server.port()).ask(testing::post_bytes(kChat, "{}")).status == 503);
  CHECK(Client(server.port()).ask(testing::get_bytes("/metrics")).status == 200);
}

TEST_CASE("a request that waits too long is overloaded, in each protocol's words") {
  RequestDefaults defaults;
  defaults.queue_timeout = std::chrono::seconds(3);
  Fixture fixture(defaults);
  CHECK(fixture.submitted(kMessages).queue_timeout == defaults.queue_timeout);
  fixture.script = {engine::Failure{"no slot", true}};
  CHECK(fixture.post(kChat).status == 503);
  CHECK(fixture.named_events(kMessages, R"("n":1)").back()["error"]["type"] == "overloaded_error");
  CHECK(fixture.named_events(kResponses, R"("n":1)").back()["response"]["error"]["code"] == "server_is_overloaded");
}

}  // namespace
}  // namespace tandem::api
