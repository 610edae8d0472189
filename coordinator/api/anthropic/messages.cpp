// Anthropic's Messages.
#include <fmt/format.h>

#include <utility>

#include "coordinator/api/chat/block_reply.hpp"
#include "coordinator/api/chat/pictures.hpp"
#include "coordinator/api/errors.hpp"
#include "coordinator/api/routes.hpp"

namespace tandem::api {
namespace {

/// Clients drop thinking that is unsigned. Nothing checks it when it comes back.
constexpr const char* kSignature = "dGFuZGVt";

/// Claude Code's billing line differs between requests, and would make each prompt new from its first token.
std::string without_billing_line(std::string text) {
  if (text.starts_with("x-anthropic-billing-header:")) text.erase(0, text.find('\n'));
  return text;
}

std::string read_system(const Field& system) {
  std::string text;
  for (const Field& part : system.json().is_string() ? std::vector{system} : system.items()) {
    append_text(text, without_billing_line(read_part(part, Attachments::kNote)), kParagraph);
  }
  return text;
}

/// Tool results become messages of their own, before the text that came with them.
void add_message(const Field& field, bool last, std::vector<Message>& messages) {
  Message message{.role = read_role(field["role"]), .content = {}};
  const std::size_t earlier = messages.size();
  const Field content = field["content"];
  for (const Field& part : content.json().is_string() ? std::vector{content} : content.items()) {
    const std::string type = part.json().is_string() ? "text" : part["type"].string().value_or("text");
    if (type == "tool_result") {
      messages.push_back({Role::kTool, read_content(part["content"], Attachments::kNote, kParagraph)});
      messages.back().call_id = read_call_id(part["tool_use_id"]);
    } else if (type == "tool_use") {
      message.tool_calls.push_back(
          {part["name"].string().value_or(""), read_arguments(part["input"]), read_call_id(part["id"])});
    } else if (type == "thinking") {
      message.reasoning = message.reasoning.value_or("") + part["thinking"].string().value_or("");
    } else if (type != "redacted_thinking") {
      append_text(message.content, read_part(part, attachment_rule(message.role, last)), kParagraph);
    }
  }
  if (messages.size() == earlier || !message.content.empty()) messages.push_back(std::move(message));
}

/// Tools that Anthropic itself would run or define are left out, unless the request has no others.
void add_tools(const Field& body, Chat& chat) {
  const Field choice = body["tool_choice"];
  if (!read_tool_choice(choice).offers_tools) return;
  chat.demands.single_call = choice["disable_parallel_tool_use"].boolean().value_or(false);
  const std::vector<Field> tools = body["tools"].items();
  for (const Field& tool : tools) {
    if (tool["type"].string().value_or("custom") != "custom" && !tool["input_schema"].present()) continue;
    add_tool(chat, tool, function_tool(read_tool_name(tool), tool["description"].json(), tool["input_schema"].json()));
  }
  if (!tools.empty() && chat.conversation.tools.empty()) {
    const Field type = tools.front()["type"];
    type.refuse(fmt::format("is {:.64}, a hosted tool that this server does not have", type.required_string()));
  }
  choose_tools(chat, choice);
}

Chat read_messages_body(const Field& body, const ServedModel& model) {
  TemplateOptions defaults = model.defaults.template_options;
  defaults.enable_thinking = false;  // In this protocol, a request that wants thinking asks for it.
  Chat chat = begin_chat(body, defaults);
  apply_effort(body["output_config"]["effort"], chat.options);
  const Field format = body["output_config"]["format"];
  chat.demands.format = read_output_format(format.present() ? format : body["output_format"]);
  if (std::string system = read_system(body["system"]); !system.empty()) {
    chat.conversation.messages.push_back({Role::kSystem, std::move(system)});
  }
  const std::vector<Field> messages = body["messages"].items();
  if (messages.empty()) body["messages"].refuse("must be an array of at least one message");
  for (const Field& message : messages) add_message(message, &message == &messages.back(), chat.conversation.messages);
  add_tools(body, chat);
  return chat;
}

/// Clients add up the three input counts.
Json message_usage(const engine::Finish& finish) {
  return {{"input_tokens", finish.read_tokens()},
          {"cache_creation_input_tokens", 0},
          {"cache_read_input_tokens", finish.cache.cached_tokens},
          {"output_tokens", finish.completion_tokens}};
}

class MessagesReply final : public BlockReply {
 public:
  MessagesReply(const Field& body, const ServedModel& model, OutputParser parser, std::size_t prompt_tokens)
      : BlockReply(body, "msg_", std::move(parser)), model_id_(model.id), prompt_tokens_(prompt_tokens) {}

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

void messages(const Field& body, const ServedModel& model, const std::shared_ptr<http::Responder>& responder) {
  Turn turn = prepare_turn(read_messages_body(body, model), body, model, {.stop = "stop_sequences"});
  auto reply = std::make_unique<MessagesReply>(body, model, std::move(turn.parser), turn.job.request.prompt.size());
  generate(model, std::move(turn.job), std::move(reply), responder);
}

Json count_message_tokens(const Field& body, const ServedModel& model) {
  return {{"input_tokens", encode_prompt(render(read_messages_body(body, model), model), model).tokens.size()}};
}

}  // namespace tandem::api
