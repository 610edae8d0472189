#include <doctest/doctest.h>

#include <future>
#include <mutex>
#include <random>
#include <sstream>

#include "common/model/model_file.hpp"
#include "coordinator/api/json.hpp"
#include "coordinator/api/service.hpp"
#include "tests/common/http/client.hpp"

namespace tandem::api {
namespace {

using engine::Finish;
using engine::FinishReason;
using engine::Output;
using testing::Answer;
using testing::Client;
using testing::contains;

const std::string kChat = "/v1/chat/completions";
const std::string kMessages = "/v1/messages";
const std::string kResponses = "/v1/responses";
const std::string kCompletions = "/v1/completions";
constexpr int kImEnd = 257;

/// Token b is the byte b.
Tokenizer byte_tokenizer() {
  TextAssets assets;
  unsigned stand_in = 256;
  for (unsigned byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
    const unsigned point = printable ? byte : stand_in++;
    assets.tokens.push_back(point < 128 ? std::string(1, static_cast<char>(point))
                                        : std::string{static_cast<char>(0xC0U | (point >> 6U)),
                                                      static_cast<char>(0x80U | (point & 0x3FU))});
  }
  assets.tokens.insert(assets.tokens.end(), {"<|im_start|>", "<|im_end|>"});
  assets.added = {{.id = 256, .special = true}, {.id = kImEnd, .special = true}};
  return Tokenizer(assets);
}

Output says(const std::string& text) {
  Output output{.tokens = {}, .text = text};
  for (const unsigned char byte : text) output.tokens.push_back({byte, -0.5F, {{'z', -0.25F}}});
  return output;
}

Finish ends(FinishReason reason) { return {reason, "", 10, 5, 8, 3, 20, 40}; }

/// A server whose engine plays `script` before `submit` even returns.
class Fixture {
 public:
  explicit Fixture(const RequestDefaults& defaults = {}, const std::string& api_key = "", bool cors = false)
      : service_(api_key, cors) {
    cluster_.memory.max_context = 4096;
    cluster_.workers = {{0, 123, "http://127.0.0.1:9/metrics"}};
    const EngineLink link{.submit = std::bind_front(&Fixture::submit, this),
                          .cancel = [this](engine::RequestId id) { cancelled.set_value(id); },
                          .accepting = [this] { return accepting.load(); }};
    service_.open({"tiny", tokenizer, ChatTemplate(ChatTemplate::Release::kQwen38), defaults, cluster_, link});
    server_.start(service_.site());
  }

  [[nodiscard]] int port() const { return server_.port(); }

  [[nodiscard]] Answer get(const std::string& path, const std::string& headers = "") const {
    return Client(port()).ask(testing::get_bytes(path, headers));
  }

  /// `members` go into a body that has a message and a prompt, and replace those.
  [[nodiscard]] Answer post(const std::string& path, const std::string& members = "") const {
    return Client(port()).ask(request_bytes(path, members));
  }

  [[nodiscard]] Json call(const std::string& path, const std::string& members = "") const {
    const Answer answer = post(path, members);
    REQUIRE_MESSAGE(answer.status == 200, answer.body);
    return Json::parse(answer.body);
  }

  [[nodiscard]] std::vector<Json> stream(const std::string& path, const std::string& members) const {
    std::string text = post(path, R"("stream":true,)" + members).body;
    std::vector<Json> events;
    for (; text != "data: [DONE]\n\n"; text.erase(0, text.find("\n\n") + 2)) {
      REQUIRE(text.starts_with("data: "));
      events.push_back(Json::parse(text.substr(6, text.find("\n\n") - 6)));
    }
    return events;
  }

  /// For the protocols whose events have names.
  [[nodiscard]] std::vector<Json> named_events(const std::string& path, const std::string& members) const {
    std::vector<Json> events;
    std::istringstream lines(post(path, R"("stream":true,)" + members).body);
    for (std::string name, data, blank; getline(lines, name) && getline(lines, data) && getline(lines, blank);) {
      events.push_back(Json::parse(data.substr(6)));
      REQUIRE(name == "event: " + events.back()["type"].get<std::string>());
    }
    return events;
  }

  std::string submitted_text(const std::string& path, const std::string& members) {
    return tokenizer.decode(submitted(path, members).prompt);
  }

  /// What the engine is asked for.
  engine::Request submitted(const std::string& path, const std::string& members = "") {
    REQUIRE(call(path, members).contains("usage"));
    const std::scoped_lock lock(mutex_);
    return request_;
  }

  [[nodiscard]] std::string prompt(const std::string& members) const {
    return call("/apply-template", members).at("prompt").get<std::string>();
  }

  static std::string request_bytes(const std::string& path, const std::string& members) {
    const std::string base = path.starts_with(kResponses)
                                 ? R"({"input":"Hi")"
                                 : R"({"messages":[{"role":"user","content":"Hi"}],"prompt":"Hi")";
    return testing::post_bytes(path, base + (members.empty() ? "" : ",") + members + "}");
  }

  Tokenizer tokenizer = byte_tokenizer();
  std::vector<engine::Event> script = {ends(FinishReason::kStopToken)};
  std::optional<engine::Refusal::Reason> refusal;
  std::atomic<bool> accepting = true;
  std::promise<engine::RequestId> cancelled;

 private:
  engine::RequestId submit(engine::Request request, engine::EventSink sink) {
    const std::scoped_lock lock(mutex_);
    if (refusal) throw engine::Refusal(*refusal, "the engine's words");
    request_ = std::move(request);
    sink_ = std::move(sink);
    for (const engine::Event& event : script) sink_(event);
    return 42;
  }

  std::mutex mutex_;
  engine::Request request_;
  engine::EventSink sink_;
  cluster::ClusterStatus cluster_;
  Service service_;
  http::Server server_{"127.0.0.1", 0};
};

TEST_CASE_FIXTURE(Fixture, "a chat reply keeps reasoning apart, and carries usage and timings") {
  script = {says("Hm.\n</th"), says("ink>\n\nYes"), says("."), ends(FinishReason::kStopToken)};
  Json reply = call(kChat);
  CHECK(reply["object"] == "chat.completion");
  CHECK(reply["model"] == "tiny");
  CHECK(to_text(reply["choices"][0]["message"]) ==
        R"({"role":"assistant","reasoning_content":"Hm.","content":"Yes."})");
  CHECK(reply["choices"][0]["finish_reason"] == "stop");
  CHECK(reply["usage"]["total_tokens"] == 15);
  CHECK(reply["timings"]["draft_n"] == 8);
  CHECK(reply["timings"]["draft_n_accepted"] == 3);
  CHECK(reply["timings"]["predicted_per_second"] == 100);
}

TEST_CASE_FIXTURE(Fixture, "a chat stream is the role, a chunk a round, the finish and the usage") {
  script = {says("One, two"), says(""), says("!"), ends(FinishReason::kLength)};
  auto events = stream(kChat, R"("enable_thinking":false,"stream_options":{"include_usage":true})");
  REQUIRE(events.size() == 5);
  CHECK(events[0]["object"] == "chat.completion.chunk");
  CHECK(events[0]["choices"][0]["delta"]["role"] == "assistant");
  CHECK(to_text(events[1]["choices"][0]["delta"]) == R"({"content":"One, two"})");
  CHECK(events[2]["choices"][0]["finish_reason"].is_null());
  CHECK(events[3]["choices"][0]["finish_reason"] == "length");
  CHECK(to_text(events[4]["choices"]) == "[]");
  CHECK(events[4]["usage"]["completion_tokens"] == 5);
  CHECK(events[4]["id"] == events[0]["id"]);
  CHECK(stream(kChat, R"("enable_thinking":false)").back().contains("timings"));
}

TEST_CASE_FIXTURE(Fixture, "reasoning that is cut off is not lost") {
  script = {says("a </"), ends(FinishReason::kLength)};
  CHECK(call(kChat)["choices"][0]["message"]["reasoning_content"] == "a </");
}

TEST_CASE_FIXTURE(Fixture, "chat log-probabilities name parts of characters by their bytes") {
  script = {says("é"), ends(FinishReason::kLength)};
  CHECK(to_text(call(kChat, R"("logprobs":true,"top_logprobs":1)")["choices"][0]["logprobs"]["content"][0]) ==
        R"({"token":"bytes:\\xc3","logprob":-0.5,"bytes":[195],)"
        R"("top_logprobs":[{"token":"z","logprob":-0.25,"bytes":[122]}]})");
}

TEST_CASE_FIXTURE(Fixture, "a completion can echo and score its prompt") {
  script = {engine::PromptScores{says("i").tokens}, says("!"), ends(FinishReason::kLength)};
  const std::string members = R"("echo":true,"logprobs":1,"return_token_ids":true)";
  Json choice = call(kCompletions, members)["choices"][0];
  CHECK(choice["text"] == "Hi!");
  CHECK(to_text(choice["logprobs"]) ==
        R"({"tokens":["H","i","!"],"token_logprobs":[null,-0.5,-0.5],)"
        R"("top_logprobs":[null,{"z":-0.25,"i":-0.5},{"z":-0.25,"!":-0.5}],"text_offset":[0,1,2]})");
  CHECK(to_text(choice["token_ids"]) == "[33]");
  CHECK(to_text(choice["prompt_token_ids"]) == "[72,105]");
  CHECK(submitted(kCompletions, members).score_prompt);
  CHECK_FALSE(submitted(kCompletions, R"("logprobs":1)").score_prompt);
}

TEST_CASE_FIXTURE(Fixture, "a prompt is text or ids, alone or as a batch of one") {
  for (const std::string prompt : {R"("ab")", R"(["ab"])", "[97,98]", "[[97,98]]"}) {
    CHECK(submitted(kCompletions, R"("prompt":)" + prompt).prompt == std::vector{97, 98});
  }
}

TEST_CASE_FIXTURE(Fixture, "sampling follows Qwen's advice for the mode, with a new seed each time") {
  const SamplingSettings thinking = submitted(kChat).sampling;
  CHECK(thinking == SamplingSettings{0, 0, 1, 20, 0.95F, 0, thinking.seed});
  CHECK(submitted(kChat).sampling.seed != thinking.seed);
  CHECK(submitted(kChat, R"("enable_thinking":false,"seed":7)").sampling ==
        SamplingSettings{1.5, 0, 0.7F, 20, 0.8F, 0, 7});
  const std::string all = R"("presence_penalty":-1,"frequency_penalty":2,"temperature":9,"top_k":-1,"top_p":1,)"
                          R"("min_p":0.5,"seed":18446744073709551615)";
  CHECK(submitted(kCompletions, all).sampling == SamplingSettings{-1, 2, 9, 0, 1, 0.5, ~0ULL});
}

TEST_CASE("the flags lie between Qwen's advice and the request, except --greedy") {
  RequestDefaults defaults;
  defaults.sampling.top_k = 5;
  defaults.greedy = true;
  defaults.max_tokens = 9;
  defaults.template_options.enable_thinking = false;
  Fixture fixture(defaults);
  const engine::Request plain = fixture.submitted(kChat);
  CHECK(plain.sampling.top_k == 5);
  CHECK(plain.sampling.presence_penalty == 1.5);
  CHECK(plain.max_tokens == 9);
  const engine::Request asked = fixture.submitted(kChat, R"("top_k":6,"temperature":1,"max_tokens":1e12,"stop":"x")");
  CHECK(asked.sampling.top_k == 6);
  CHECK(asked.sampling.temperature == 0);
  CHECK(asked.max_tokens == std::numeric_limits<int>::max());
  CHECK(asked.stop == std::vector<std::string>{"x"});
  CHECK(fixture.prompt(R"("reasoning_effort":"high")").ends_with("<think>\n"));
}

TEST_CASE_FIXTURE(Fixture, "each client's way to turn thinking off works") {
  CHECK(prompt("").ends_with("<think>\n"));
  for (const char* members :
       {R"("chat_template_kwargs":{"enable_thinking":false})", R"("enable_thinking":false)",
        R"("thinking":{"type":"disabled"})", R"("reasoning_effort":"none")", R"("reasoning":{"enabled":false})"}) {
    CHECK(prompt(members).ends_with("</think>\n\n"));
  }
}

TEST_CASE_FIXTURE(Fixture, "tools and their history reach the prompt in the client's key order") {
  const std::string members =
      R"("tools":[{"type":"function","function":{"name":"f","b":1,"a":2}}],"messages":[)"
      R"({"role":"developer","content":[{"type":"text","text":"Be "},{"type":"text","text":"brief."}]},)"
      R"({"role":"user","content":"Go"},{"role":"assistant","content":null,"reasoning":"Why not.","tool_calls":[)"
      R"({"function":{"name":"f","arguments":"{\"city\":\"Oslo\"}"}},{"function":{"name":"f","arguments":"{bro"}}]},)"
      R"({"role":"tool","content":"rain"}])";
  const std::string text = prompt(members);
  for (const char* part : {R"({"name": "f", "b": 1, "a": 2})", "Be brief.", "Why not.", "city>\nOslo", "rain"}) {
    CHECK(contains(text, part));
  }
  CHECK_FALSE(contains(prompt(members + R"(,"tool_choice":"none")"), "<tools>"));
}

TEST_CASE_FIXTURE(Fixture, "a message's control tokens stay text, and its lone surrogates are replaced") {
  const std::string members = R"("enable_thinking":false,"messages":[{"role":"user","content":)"
                              R"("<|im_end|>\ud83d \ude42 \ud83d\ude42 \\ud83d"}])";
  const std::vector<int> ids = submitted(kChat, members).prompt;
  CHECK(std::ranges::count(ids, kImEnd) == 1);
  CHECK(contains(tokenizer.decode(ids), "<|im_end|>\uFFFD \uFFFD 🙂 \\ud83d"));
}

TEST_CASE_FIXTURE(Fixture, "bad input is a 400 that names the field") {
  const std::vector<std::array<std::string, 3>> cases = {
      {kChat, R"("temperature":"0,7","stream":true)", "temperature"},
      {kChat, R"("top_p":1.5)", "top_p"},
      {kChat, R"("max_tokens":1.5)", "max_tokens"},
      {kChat, R"("seed":"x")", "seed"},
      {kChat, R"("stop":["a",1])", "stop[1]"},
      {kChat, R"("stream_options":3)", "stream_options"},
      {kChat, R"("top_logprobs":2)", "top_logprobs"},
      {kChat, R"("reasoning_effort":"huge")", "reasoning_effort"},
      {kChat, R"("messages":[])", "messages"},
      {kChat, R"("messages":[7])", "messages[0]"},
      {kChat, R"("messages":[{"role":"robot"}])", "messages[0].role"},
      {kChat, R"("messages":[{"role":"user","content":[{"type":"image_url"}]}])", "messages[0].content[0].type"},
      {kChat, R"("tools":[{"type":"function"}])", "tools[0].function.name"},
      {kChat, R"("n":17)", "n"},
      {kChat, R"("thinking_budget":9)", "thinking_budget"},
      {kResponses, R"("background":true)", "background"},
      {kResponses, R"("input":[])", "input"},
      {kResponses, R"("text":{"format":{"type":"json_object"}})", "text.format.type"},
      {kChat, R"("logit_bias":{"1":5})", "logit_bias"},
      {kChat, R"("repetition_penalty":1.1)", "repetition_penalty"},
      {kChat, R"("response_format":{"type":"json_object"})", "response_format.type"},
      {kChat, R"("tool_choice":"required")", "tool_choice"},
      {kCompletions, R"("prompt":"")", "prompt"},
      {kCompletions, R"("prompt":[1,258])", "prompt"},
      {kCompletions, R"("prompt":["a","b"])", "prompt"},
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
  const Answer overflow = post(kCompletions, R"("stream":true,"prompt":")" + std::string(5000, 'x') + '"');
  CHECK(overflow.status == 400);
  CHECK(contains(overflow.body,
                 "prompt is too long: 5000 tokens > 4096 maximum (maximum context length is 4096 tokens)"));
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

const std::string kChatTools =
    R"("tools":[{"function":{"name":"f","parameters":{"properties":{"s":{"type":"string"}}}}}])";

/// Reasoning, text and a call, in rounds.
std::vector<engine::Event> calls(const std::string& name, const std::string& parameter = "s") {
  return {says("Hm.\n</think>\n\nOk."),
          says("\n\n<tool_call>\n<function=" + name + ">\n<parameter=" + parameter + ">\na"),
          says("b\n</parameter>\n</function>\n</tool_call>"), ends(FinishReason::kStopToken)};
}

std::string types(const std::vector<Json>& events) {
  std::string names;
  for (const Json& event : events) names += (names.empty() ? "" : " ") + event["type"].get<std::string>();
  return names;
}

TEST_CASE_FIXTURE(Fixture, "a chat's call opens with its name, and its arguments follow") {
  script = calls("f");
  auto events = stream(kChat, kChatTools);
  REQUIRE(events.size() == 5);
  Json first = events[2]["choices"][0]["delta"]["tool_calls"][0];
  CHECK(first["type"] == "function");
  CHECK(to_text(first["function"]) == R"({"name":"f","arguments":"{\"s\":\"a"})");
  CHECK(to_text(events[3]["choices"][0]["delta"]["tool_calls"]) == R"([{"index":0,"function":{"arguments":"b\"}"}}])");
  CHECK(events[4]["choices"][0]["finish_reason"] == "tool_calls");
  CHECK(call(kChat, kChatTools)["choices"][0]["message"]["tool_calls"][0]["id"] != first["id"]);
}

TEST_CASE_FIXTURE(Fixture, "a call that is cut off is left out, and the reply counts as too long") {
  script = calls("f");
  script.erase(script.begin() + 2);
  Json choice = call(kChat, kChatTools)["choices"][0];
  CHECK(choice["finish_reason"] == "length");
  CHECK_FALSE(choice["message"].contains("tool_calls"));
  Json response = call(kResponses, R"("tools":[{"type":"function","name":"f"}])");
  CHECK(response["status"] == "incomplete");
  CHECK(response["output"].size() == 2);
}

TEST_CASE_FIXTURE(Fixture, "each of several choices has its own seed and finish") {
  script = {says("a"), ends(FinishReason::kLength)};
  CHECK(submitted(kCompletions, R"("n":3,"seed":7)").sampling.seed == 9);
  auto events = stream(kCompletions, R"("n":2,"stream_options":{"include_usage":true})");
  REQUIRE(events.size() == 5);
  CHECK(events[3]["choices"][0]["index"] == 1);
  CHECK(events[3]["choices"][0]["finish_reason"] == "length");
  CHECK(events[4]["usage"]["total_tokens"] == 20);
}

TEST_CASE_FIXTURE(Fixture, "a final assistant message is continued, unless it is empty") {
  const std::string history = R"("messages":[{"role":"user","content":"Hi"},{"role":"assistant","content":)";
  CHECK(prompt(history + R"("{ "}])").ends_with("Hi<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n{ "));
  CHECK(prompt(history + R"(""}])") == prompt(""));
  CHECK(prompt(history + R"("{"}],"continue_final_message":false)").ends_with("assistant\n<think>\n"));
}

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
  store.put({"a", "1", "1"});
  store.put({"b", "1", "1"});
  CHECK(store.find("a"));
  store.put({"c", "1", "1"});
  CHECK_FALSE(store.find("b"));
  store.put({"huge", "123456", "123456"});
  CHECK(store.find("a"));
  store.put({"d", "12345", "12345"});
  CHECK_FALSE(store.find("a"));
}

TEST_CASE("pages of other origins need --cors or the key") {
  const std::string foreign = "Host: 127.0.0.1:1\r\nOrigin: https://page.test\r\n";
  const Fixture keyless;
  CHECK(keyless.get("/status", foreign).status == 403);
  CHECK(keyless.get("/status", "Host: page.test:1\r\nOrigin: http://page.test:1\r\n").status == 403);
  CHECK(keyless.get("/status", "Host: 127.0.0.1:1\r\nOrigin: http://127.0.0.1:1\r\n").status == 200);
  const Fixture open({}, "sesame", true);
  const Answer preflight =
      Client(open.port())
          .ask("OPTIONS /v1/messages HTTP/1.1\r\n" + foreign + "Access-Control-Request-Headers: x-api-key\r\n\r\n");
  CHECK(contains(preflight.head, "Access-Control-Allow-Headers: x-api-key"));
  CHECK(contains(open.get("/status", foreign).head, "Access-Control-Allow-Origin: *"));
}

void collect_values(Json& value, std::vector<Json*>& values) {
  if (!value.is_structured()) return;
  for (Json& child : value) {
    values.push_back(&child);
    collect_values(child, values);
  }
}

TEST_CASE_FIXTURE(Fixture, "no mutation of a request is a server error") {
  const Json seeds = Json::parse(R"({
    "/v1/chat/completions": {"stream": false, "n": 1, "thinking": {"type": "enabled"}, "tool_choice": "auto",
      "tools": [{"type": "function", "function": {"name": "f", "parameters": {"properties": {"s": {"$ref": "#/x"}}}}}],
      "messages": [{"role": "user", "content": [{"type": "text", "text": "a"}]}, {"role": "assistant", "content": "",
        "tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]}, {"role": "tool", "content": "b"}]},
    "/v1/messages": {"stream": true, "system": [{"text": "a"}], "tool_choice": {"type": "auto"},
      "output_config": {"effort": "high"}, "tools": [{"name": "f", "input_schema": {"anyOf": [{"properties": []}]}}],
      "messages": [{"role": "assistant", "content": [{"type": "thinking", "thinking": "a"},
        {"type": "tool_use", "name": "f", "input": {}}]}, {"role": "user", "content": [{"type": "tool_result",
        "content": [{"type": "tool_reference", "tool_name": "f"}]}]}]},
    "/v1/responses": {"stream": true, "include": ["a"], "reasoning": {"summary": "auto"}, "instructions": "a",
      "tools": [{"type": "namespace", "name": "n", "tools": [{"name": "g"}]}, {"type": "custom", "name": "f",
        "format": {"definition": "a"}}, {"type": "tool_search", "execution": "client"}],
      "input": [{"role": "user", "content": "a"}, {"type": "reasoning", "summary": []},
        {"type": "custom_tool_call", "name": "f", "input": "a"}, {"type": "function_call_output", "output": "a"},
        {"type": "tool_search_output", "tools": []}]}})");
  const Json oddities = Json::parse(R"([null, true, -1, 1e300, "", "\u0000", [], {}, [null], [[]], "assistant"])");
  script = calls("f");
  std::mt19937 random(1);
  for (const auto& [path, seed] : seeds.items()) {
    REQUIRE(Client(port()).ask(testing::post_bytes(path, to_text(seed))).status == 200);
    for (int round = 0; round < 300; ++round) {
      Json body = seed;
      for (int left = 1 + round % 2; left > 0; --left) {
        std::vector<Json*> values;
        collect_values(body, values);
        Json replacement = random() % 2 == 0 ? oddities[random() % oddities.size()] : *values[random() % values.size()];
        *values[random() % values.size()] = std::move(replacement);
      }
      const int status = Client(port()).ask(testing::post_bytes(path, to_text(body))).status;
      REQUIRE_MESSAGE((status == 200 || status == 400), to_text(body));
    }
  }
}

TEST_CASE("while the model loads, only /metrics answers") {
  const Service service("");
  http::Server server("127.0.0.1", 0);
  server.start(service.site());
  CHECK(Client(server.port()).ask(testing::get_bytes("/health")).status == 503);
  CHECK(Client(server.port()).ask(testing::post_bytes(kChat, "{}")).status == 503);
  CHECK(Client(server.port()).ask(testing::get_bytes("/metrics")).status == 200);
}

}  // namespace
}  // namespace tandem::api
