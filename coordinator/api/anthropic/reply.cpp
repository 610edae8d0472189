// The replies of Anthropic's Messages.
#include <utility>

#include "coordinator/api/anthropic/request.hpp"
#include "coordinator/api/chat/block_reply.hpp"
#include "coordinator/api/errors.hpp"
#include "coordinator/api/routes.hpp"

namespace tandem::api {
namespace {

/// Clients drop thinking that is unsigned. Nothing checks it when it comes back.
constexpr const char* kSignature = "dGFuZGVt";

/// Clients add up the three input counts.
Json message_usage(const engine::Finish& finish) {
  return {{"input_tokens", finish.read_tokens()},
          {"cache_creation_input_tokens", 0},
          {"cache_read_input_tokens", finish.cache.cached_tokens},
          {"output_tokens", finish.completion_tokens},
          {"output_tokens_details", {{"thinking_tokens", finish.reasoning_tokens}}}};
}

/// Claude Code drops the thinking of a reply that names another model than it asked for, when it resumes a session.
std::string reply_model(const Field& body, const ServedModel& model) {
  const std::string asked = body["model"].string_or_empty();
  return asked.empty() ? model.id : asked;
}

class MessagesReply final : public BlockReply {
 public:
  MessagesReply(const Field& body, const ServedModel& model, OutputParser parser, std::size_t prompt_tokens)
      : BlockReply(body, "msg_", std::move(parser)),
        model_id_(reply_model(body, model)),
        prompt_tokens_(prompt_tokens) {}

  [[nodiscard]] std::string heartbeat() const override { return named_event("ping"); }

  std::string finish(const engine::Finish& finish) override {
    const Json stop = {{"stop_reason", stop_reason()},
                       {"stop_sequence", cause() == StopCause::kStopString ? Json(finish.stop_string) : Json()}};
    if (streamed()) {
      const bool cut_call = !blocks().empty() && !blocks().back().complete;
      Json last = {{"delta", stop}, {"usage", message_usage(finish)}};
      report_window(finish, last);
      return (cut_call ? end_block(blocks().size() - 1, blocks().back()) : "") + named_event("message_delta", last) +
             named_event("message_stop");
    }
    Json whole = message(finish);
    whole.update(stop);
    report_window(finish, whole);
    for (std::size_t index = 0; index < blocks().size(); ++index) {
      if (blocks()[index].complete) whole["content"].push_back(content_block(index, blocks()[index]));
    }
    return to_text(whole);
  }

  std::string fail(const Problem& problem) override {
    const std::string body = error_response(problem, Dialect::kAnthropic).body;
    return streamed() ? "event: error\ndata: " + body + "\n\n" : body;
  }

 private:
  std::string open_stream() override {
    engine::Finish so_far;
    so_far.prompt_tokens = static_cast<int>(prompt_tokens_);
    return named_event("message_start", {{"message", message(so_far)}});
  }

  std::string begin_block(std::size_t index, const Block& block) override {
    const Block empty{.kind = block.kind, .name = block.name};
    return named_event("content_block_start", {{"index", index}, {"content_block", content_block(index, empty)}});
  }

  std::string fill_block(std::size_t index, const Block& block, const std::string& delta) override {
    if (block.kind == Block::Kind::kText) return delta_event(index, "text_delta", "text", delta);
    if (block.kind == Block::Kind::kCall) return delta_event(index, "input_json_delta", "partial_json", delta);
    return delta_event(index, "thinking_delta", "thinking", delta);
  }

  std::string end_block(std::size_t index, const Block& block) override {
    const bool signs = block.kind == Block::Kind::kReasoning;
    return (signs ? delta_event(index, "signature_delta", "signature", kSignature) : "") +
           named_event("content_block_stop", {{"index", index}});
  }

  static std::string delta_event(std::size_t index, const char* type, const char* key, const std::string& text) {
    return named_event("content_block_delta", {{"index", index}, {"delta", {{"type", type}, {key, text}}}});
  }

  [[nodiscard]] Json content_block(std::size_t index, const Block& block) const {
    if (block.kind == Block::Kind::kText) return {{"type", "text"}, {"text", block.text}};
    if (block.kind == Block::Kind::kReasoning) {
      return {{"type", "thinking"}, {"thinking", block.text}, {"signature", block.complete ? kSignature : ""}};
    }
    return {{"type", "tool_use"},
            {"id", block_id("toolu", id(), index)},
            {"name", block.name},
            {"input", parse_object(block.text)}};
  }

  [[nodiscard]] Json message(const engine::Finish& finish) const {
    return {{"id", id()},
            {"type", "message"},
            {"role", "assistant"},
            {"model", model_id_},
            {"content", Json::array()},
            {"stop_reason", nullptr},
            {"stop_sequence", nullptr},
            {"usage", message_usage(finish)}};
  }

  [[nodiscard]] const char* stop_reason() const {
    if (cause() == StopCause::kToolCalls) return "tool_use";
    if (cause() == StopCause::kStopString) return "stop_sequence";
    return cause() == StopCause::kLength ? "max_tokens" : "end_turn";
  }

  std::string model_id_;
  std::size_t prompt_tokens_;
};

}  // namespace

void messages(const Exchange& exchange) {
  const Field& body = exchange.body;
  const ServedModel& model = exchange.model;
  Turn turn = prepare_turn(read_messages_request(body, model), exchange,
                           {.max_tokens = "max_tokens", .stop = "stop_sequences"});
  auto reply = std::make_unique<MessagesReply>(body, model, std::move(turn.parser), turn.job.request.prompt.size());
  generate(exchange, std::move(turn.job), std::move(reply));
}

Json count_message_tokens(const Exchange& exchange) {
  return {{"input_tokens", count_tokens(read_messages_request(exchange.body, exchange.model), exchange)}};
}

}  // namespace tandem::api
