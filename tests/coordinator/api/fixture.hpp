// A server with a scripted engine, for the tests of the protocols.
#pragma once

#include <doctest/doctest.h>

#include <future>
#include <mutex>
#include <sstream>

#include "common/model/model_file.hpp"
#include "coordinator/api/json.hpp"
#include "coordinator/api/service.hpp"
#include "tests/common/http/client.hpp"

namespace tandem::api {

using engine::Finish;
using engine::FinishReason;
using engine::Output;
using testing::Answer;
using testing::Client;
using testing::contains;

inline const std::string kChat = "/v1/chat/completions";
inline const std::string kMessages = "/v1/messages";
inline const std::string kResponses = "/v1/responses";
inline const std::string kCompletions = "/v1/completions";
inline constexpr int kImEnd = 257;

/// Token b is the byte b.
inline TextAssets byte_vocabulary() {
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
  return assets;
}

inline Tokenizer byte_tokenizer() { return Tokenizer(byte_vocabulary()); }

inline Output says(const std::string& text) {
  Output output{.tokens = {}, .text = text};
  for (const unsigned char byte : text) output.tokens.push_back({byte, -0.5F, {{'z', -0.25F}}});
  return output;
}

inline Finish ends(FinishReason reason) { return {reason, "", 10, 5, 8, 3, 20, 40}; }

/// A server whose engine plays `script` before `submit` even returns.
class Fixture {
 public:
  explicit Fixture(const RequestDefaults& defaults = {}, const std::string& api_key = "", bool cors = false)
      : service_(api_key, cors) {
    cluster_.memory.max_context = 4096;
    cluster_.workers = {{0, 123, "http://127.0.0.1:9/metrics"}};
    const EngineLink link{
        .submit = std::bind_front(&Fixture::submit, this),
        .cancel = [this](engine::RequestId id) { cancelled.set_value(id); },
        .accepting = [this] { return accepting.load(); },
        .activity =
            [this] { return engine::Activity{.workers = cluster_.workers, .collective = cluster_.collective}; }};
    service_.open({"tiny",
                   tokenizer,
                   {TemplateStyle::Release::kQwen38},
                   defaults,
                   cluster_,
                   link,
                   std::make_shared<ResponseStore>(),
                   nullptr,
                   {kImEnd}});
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
  std::atomic<int> submissions = 0;
  std::atomic<bool> accepting = true;
  std::promise<engine::RequestId> cancelled;

 private:
  engine::RequestId submit(engine::Request request, engine::EventSink sink) {
    const std::scoped_lock lock(mutex_);
    if (refusal) throw engine::Refusal(*refusal, "the engine's words");
    request_ = std::move(request);
    ++submissions;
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

inline const std::string kChatTools =
    R"("tools":[{"function":{"name":"f","parameters":{"properties":{"s":{"type":"string"}}}}}])";

/// Reasoning, text and a call, in rounds.
inline std::vector<engine::Event> calls(const std::string& name, const std::string& parameter = "s") {
  return {says("Hm.\n</think>\n\nOk."),
          says("\n\n<tool_call>\n<function=" + name + ">\n<parameter=" + parameter + ">\na"),
          says("b\n</parameter>\n</function>\n</tool_call>"), ends(FinishReason::kStopToken)};
}

inline std::string types(const std::vector<Json>& events) {
  std::string names;
  for (const Json& event : events) names += (names.empty() ? "" : " ") + event["type"].get<std::string>();
  return names;
}

}  // namespace tandem::api
