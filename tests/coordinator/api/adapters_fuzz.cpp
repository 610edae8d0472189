// An input is a route, a newline and a body. Whatever the body, the answer is a 4xx or a whole reply.
#include <spdlog/spdlog.h>

#include <algorithm>
#include <random>

#include "coordinator/api/json.hpp"
#include "coordinator/api/service.hpp"
#include "tests/coordinator/grammar/spelling.hpp"
#include "tests/coordinator/text/vocabulary.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace tandem::fuzz {
namespace {

using api::Json;

constexpr const char* kSeeds = R"([
  ["/v1/chat/completions", {"stream": true, "n": 2, "thinking": {"type": "enabled", "budget_tokens": 4},
    "tool_choice": "required", "logit_bias": {"5": -1}, "stop": ["x"], "logprobs": true, "max_tokens": 9,
    "tools": [{"type": "function", "function": {"name": "f", "parameters": {"$defs": {"x": {"enum": [1, "a"]}},
      "properties": {"s": {"$ref": "#/$defs/x"}, "t": {"type": "string", "pattern": "^a[b-d]{2}$"}}}}}],
    "messages": [{"role": "user", "content": [{"type": "text", "text": "a"}]}, {"role": "assistant", "content": "",
      "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": "{}"}}, {"id": "2"}]},
      {"role": "tool", "tool_call_id": "2", "content": "b"}]}],
  ["/v1/completions", {"prompt": ["a", [1]], "echo": true, "logprobs": 1, "seed": 1, "response_format": {
    "type": "json_schema", "json_schema": {"schema": {"type": "object", "required": ["a"], "properties": {
      "a": {"type": "array", "maxItems": 2, "items": {"type": "integer", "minimum": 1}},
      "b": {"anyOf": [{"type": "null"}, {"type": "string", "maxLength": 3}]}}}}}}],
  ["/v1/messages", {"stream": true, "system": [{"text": "a"}], "tool_choice": {"type": "auto"},
    "output_config": {"effort": "high"}, "tools": [{"name": "f", "input_schema": {"anyOf": [{"properties": []}]}}],
    "messages": [{"role": "assistant", "content": [{"type": "thinking", "thinking": "a"},
      {"type": "tool_use", "name": "f", "input": {}}]}, {"role": "user", "content": [{"type": "tool_result",
      "content": [{"type": "tool_reference", "tool_name": "f"}]}]}]}],
  ["/v1/responses", {"stream": true, "include": ["a"], "reasoning": {"summary": "auto"}, "instructions": "a",
    "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [{"name": "f"}]},
    "tools": [{"type": "namespace", "name": "n", "tools": [{"name": "g"}]}, {"type": "custom", "name": "f",
      "format": {"definition": "a"}}, {"type": "tool_search", "execution": "client"}],
    "input": [{"role": "user", "content": "a"}, {"type": "reasoning", "summary": []}, {"id": "rs_1_0"},
      {"type": "custom_tool_call", "name": "f", "input": "a"}, {"type": "function_call_output", "output": "a"},
      {"type": "tool_search_output", "tools": []}]}],
  ["/v1/messages/count_tokens", {"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "{"}]}],
  ["/tokenize", {"content": "a<|im_end|>", "with_pieces": true}]])";

constexpr const char* kOddities =
    R"([null, true, false, -1, 0, 1e300, "", "\u0000", "#", [], {}, [null], [[]], "assistant"])";

constexpr std::string_view kFreeReply =
    "Hm.\n</think>\n\nOk.\n<tool_call>\n<function=f>\n<parameter=s>\n1\n</parameter>\n</function>\n</tool_call>";
constexpr int kBoundTokens = 80;

struct Recorder final : http::Responder {
  void send(http::Response response) override {
    require(Json::accept(response.body), "an answer is JSON");
    status = response.status;
  }
  void begin_stream(std::string /*heartbeat*/) override {}
  void write(std::string events) override { require(events.empty() || events.ends_with("\n\n"), "events are whole"); }
  void end_stream() override { status = 200; }
  void on_departure(std::function<void()> /*notice*/) override {}

  int status = 0;
};

class Server {
 public:
  Server() {
    spdlog::set_level(spdlog::level::off);
    const api::EngineLink link{.submit = std::bind_front(&Server::generate, this),
                               .cancel = [](engine::RequestId /*id*/) {},
                               .accepting = [] { return true; }};
    service_.open({"tiny",
                   tokenizer_,
                   {TemplateStyle::Release::kQwen38},
                   {},
                   cluster_,
                   link,
                   std::make_shared<api::ResponseStore>(),
                   nullptr,
                   {testing::kStopToken}});
  }

  /// Returns the status.
  int post(std::string_view path, std::string body) {
    const auto route = std::ranges::find_if(site_.routes, [path](const http::Route& candidate) {
      return candidate.method == "POST" && candidate.path == path;
    });
    if (route == site_.routes.end()) return 404;
    const auto recorder = std::make_shared<Recorder>();
    route->handler({.method = "POST", .path = route->path, .headers = {}, .body = std::move(body)}, recorder);
    require(recorder->status == 200 || recorder->status / 100 == 4, "the answer is a reply or a client's error");
    return recorder->status;
  }

 private:
  engine::RequestId generate(const engine::Request& request, const engine::EventSink& sink) {
    sink(engine::Output{.tokens = {},
                        .text = request.constraint ? wander(*request.constraint) : std::string(kFreeReply)});
    engine::Finish finish;
    finish.reason = engine::FinishReason::kStopToken;
    sink(finish);
    return 1;
  }

  std::string wander(engine::Constraint& constraint) const {
    std::mt19937 random(1);
    std::vector<int> tokens;
    while (tokens.size() < kBoundTokens) {
      const std::vector<int> allowed = testing::allowed_tokens(constraint, tokenizer_);
      require(!allowed.empty(), "a mask allows a token");
      tokens.push_back(allowed[random() % allowed.size()]);
      require(constraint.accept(tokens.back()), "a token of the mask is accepted");
    }
    return tokenizer_.decode(tokens);
  }

  Tokenizer tokenizer_{small_vocabulary({})};
  cluster::ClusterStatus cluster_;
  api::Service service_{""};
  http::Site site_ = service_.site();
};

void collect_values(Json& value, std::vector<Json*>& values) {
  if (!value.is_structured()) return;
  for (Json& child : value) {
    values.push_back(&child);
    collect_values(child, values);
  }
}

/// Most mutations of bytes only break the JSON, so each input also picks a seed and swaps some of its values.
void post_swapped_seed(Server& server, std::string_view input) {
  static const Json seeds = Json::parse(kSeeds);
  static const Json oddities = Json::parse(kOddities);
  std::mt19937_64 random(std::hash<std::string_view>()(input));
  Json seed = seeds[random() % seeds.size()];
  for (auto left = 1 + random() % 3; left > 0; --left) {
    std::vector<Json*> values;
    collect_values(seed[1], values);
    Json replacement = random() % 2 == 0 ? oddities[random() % oddities.size()] : *values[random() % values.size()];
    *values[random() % values.size()] = std::move(replacement);
  }
  server.post(seed[0].get<std::string>(), api::to_text(seed[1]));
}

}  // namespace

Corpus corpus() {
  Corpus corpus{.seeds = {}, .words = {R"(\ud83d)", "null", "<|im_end|>", "</think>", R"("not":{},)", "(?=a)", "{99}"}};
  for (const Json& seed : Json::parse(kSeeds))
    corpus.seeds.push_back(seed[0].get<std::string>() + "\n" + api::to_text(seed[1]));
  return corpus;
}

void test_one_input(std::string_view input) {
  static Server server;
  int status = 0;
  try {
    post_swapped_seed(server, input);
    status = server.post(input.substr(0, input.find('\n')), std::string(input.substr(input.find('\n') + 1)));
  } catch (const Error& error) {
    throw std::logic_error(std::string("this would be a 500: ") + error.what());
  }
  if (status != 200) throw Error("refused");
}

}  // namespace tandem::fuzz
