// Chat Completions and Completions.
#include "tests/coordinator/api/fixture.hpp"

namespace tandem::api {
namespace {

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

TEST_CASE("only the 0.8B and the 2B get the small models' presets") {
  const auto penalty = [](int hidden_size, std::size_t layers) {
    ModelConfig model;
    model.hidden_size = hidden_size;
    model.layers.resize(layers);
    return chat_presets(model).not_thinking.presence_penalty;
  };
  CHECK(penalty(1024, 24) == 2);
  CHECK(penalty(2048, 24) == 2);
  CHECK(penalty(2560, 32) == 1.5);
  CHECK(penalty(4096, 32) == 1.5);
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
}

TEST_CASE_FIXTURE(Fixture, "a message's control tokens stay text, and its lone surrogates are replaced") {
  const std::string members = R"("enable_thinking":false,"messages":[{"role":"user","content":)"
                              R"("<|im_end|>\ud83d \ude42 \ud83d\ude42 \\ud83d"}])";
  const std::vector<int> ids = submitted(kChat, members).prompt;
  CHECK(std::ranges::count(ids, kImEnd) == 1);
  CHECK(contains(tokenizer.decode(ids), "<|im_end|>\uFFFD \uFFFD 🙂 \\ud83d"));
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

TEST_CASE_FIXTURE(Fixture, "a batch of prompts gets its choices in order, and each prompt counts once") {
  Json reply = call(kCompletions, R"("prompt":["a","b"],"n":2,"echo":true)");
  std::string texts;
  for (Json& choice : reply["choices"]) texts += choice["text"].get<std::string>();
  CHECK(texts == "aabb");
  CHECK(submissions == 4);
  CHECK(reply["usage"]["prompt_tokens"] == 20);
  CHECK(reply["usage"]["completion_tokens"] == 20);
  const engine::Request last = submitted(kCompletions, R"("prompt":[[1],[2]],"n":2,"seed":7)");
  CHECK(last.prompt == std::vector{2});
  CHECK(last.sampling.seed == 8);
}

TEST_CASE_FIXTURE(Fixture, "biases and the repetition penalty reach the engine") {
  const engine::Request request = submitted(kChat, R"("logit_bias":{"9":-100,"3":1.5},"repetition_penalty":1.25)");
  REQUIRE(request.logit_bias.size() == 2);
  CHECK(request.logit_bias[0].token == 3);
  CHECK(request.logit_bias[0].bias == 1.5);
  CHECK(request.logit_bias[1].bias == -100);
  CHECK(request.sampling.repetition_penalty == 1.25);
}

}  // namespace
}  // namespace tandem::api
