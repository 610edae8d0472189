#include <utility>

#include "common/limits.hpp"
#include "coordinator/api/chat_prompt.hpp"
#include "coordinator/api/openai.hpp"
#include "coordinator/api/routes.hpp"
#include "coordinator/text/reasoning_splitter.hpp"

namespace tandem::api {
namespace {

class ChatReply final : public OpenAiReply {
 public:
  ChatReply(const Field& body, const ServedModel& model, bool starts_in_reasoning, bool with_logprobs)
      : OpenAiReply(body, model.id, {"chatcmpl", "chat.completion", "chat.completion.chunk"}),
        tokenizer_(model.tokenizer),
        splitter_(starts_in_reasoning),
        with_logprobs_(with_logprobs) {}

 private:
  void collect(const engine::Output& output) override {
    append(splitter_.push(output.text));
    if (!with_logprobs_) return;
    for (const engine::Sample& sample : output.tokens) {
      Json top = Json::array();
      for (const auto& [token, logprob] : sample.top) top.push_back(describe(token, logprob));
      logprobs_.push_back(describe(sample.token, sample.logprob));
      logprobs_.back()["top_logprobs"] = std::move(top);
    }
  }

  [[nodiscard]] bool has_news() const override {
    return first_ || !text_.reasoning.empty() || !text_.content.empty() || !logprobs_.empty();
  }

  Json take_members(bool last) override {
    if (last) append(splitter_.finish());
    auto [reasoning, content] = std::exchange(text_, {});
    Json message = Json::object();
    if (first_) message["role"] = "assistant";
    if (!reasoning.empty()) message["reasoning_content"] = std::move(reasoning);
    if (first_ || !content.empty()) message["content"] = std::move(content);
    first_ = false;
    return {{streamed() ? "delta" : "message", std::move(message)},
            {"logprobs", with_logprobs_ ? Json{{"content", std::exchange(logprobs_, Json::array())}} : Json()}};
  }

  void append(const ReasoningSplitter::Delta& delta) {
    text_.reasoning += delta.reasoning;
    text_.content += delta.content;
  }

  [[nodiscard]] Json describe(int token, float logprob) const {
    const std::string_view bytes = tokenizer_.token_bytes(token);
    return {{"token", token_label(tokenizer_, token)},
            {"logprob", finite_logprob(logprob)},
            {"bytes", std::vector<std::uint8_t>(bytes.begin(), bytes.end())}};
  }

  const Tokenizer& tokenizer_;
  ReasoningSplitter splitter_;
  bool with_logprobs_;
  bool first_ = true;
  ReasoningSplitter::Delta text_;
  Json logprobs_ = Json::array();
};

}  // namespace

void chat_completions(const Field& body, const ServedModel& model, const std::shared_ptr<http::Responder>& responder) {
  const Prompt prompt = read_chat_prompt(body, model);
  const bool thinking = prompt.starts_in_reasoning;
  engine::Request request = read_generation(body, model.defaults, chat_preset(model.chat_template.release(), thinking));
  const bool with_logprobs = body["logprobs"].boolean().value_or(false);
  request.top_logprobs = body["top_logprobs"].integer(0, kMaxTopLogprobs).value_or(0);
  if (request.top_logprobs > 0 && !with_logprobs) body["top_logprobs"].refuse("needs \"logprobs\": true");
  auto reply = std::make_unique<ChatReply>(body, model, thinking, with_logprobs);
  request.prompt = model.tokenizer.encode(prompt);
  generate(model, std::move(request), std::move(reply), responder);
}

}  // namespace tandem::api
