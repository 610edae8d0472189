// OpenAI's Chat Completions.
#include <set>
#include <utility>

#include "common/limits.hpp"
#include "coordinator/api/chat/chat.hpp"
#include "coordinator/api/chat/prompt_encoder.hpp"
#include "coordinator/api/no_effect.hpp"
#include "coordinator/api/openai/openai.hpp"
#include "coordinator/api/routes.hpp"

namespace tandem::api {
namespace {

ToolCall read_function_call(const Field& function, std::string id) {
  return {function["name"].string().value_or(""), read_arguments(function["arguments"]), std::move(id)};
}

ToolCall read_tool_call(const Field& call) {
  std::string id = call["id"].string_or_empty();
  if (!call["custom"].json().is_object()) return read_function_call(call["function"], std::move(id));
  return {call["custom"]["name"].string_or_empty(), to_text({{"input", call["custom"]["input"].json()}}),
          std::move(id)};
}

Message read_message(const Field& field, bool last) {
  Message message{.role = read_role(field["role"]), .content = {}, .call_id = field["tool_call_id"].string_or_empty()};
  add_content(message, field["content"], unreadable_in(message.role, last), "");
  if (message.role == Role::kTool && field["is_error"].json() == true) mark_failed(message);
  if (message.role != Role::kTool && field["name"].present()) log_no_effect("field", "messages[].name");
  if (message.role != Role::kAssistant) return message;
  if (message.content.empty()) message.content = field["refusal"].string_or_empty();
  for (const char* name : {"reasoning_text", "reasoning", "reasoning_content"}) {
    if (field[name].json().is_string()) message.reasoning = field[name].string();
  }
  if (field["function_call"].json().is_object())
    message.tool_calls.push_back(read_function_call(field["function_call"], ""));
  for (const Field& call : field["tool_calls"].items()) message.tool_calls.push_back(read_tool_call(call));
  return message;
}

Chat read_chat(const Field& body, const ServedModel& model) {
  Chat chat = begin_chat(body, model.defaults.template_options);
  const std::optional<bool> continues = body["continue_final_message"].boolean();
  chat.continues = continues.value_or(true);
  chat.options.add_generation_prompt = body["add_generation_prompt"].boolean().value_or(true) || continues == true;
  const std::vector<Field> messages = body["messages"].items();
  if (messages.empty()) body["messages"].refuse("must be an array of at least one message");
  for (const Field& message : messages) {
    chat.conversation.messages.push_back(read_message(message, &message == &messages.back()));
  }
  chat.demands.format = read_output_format(body["response_format"]);
  const bool may_call = read_tool_choice(body["tool_choice"]).offers_tools;
  for (const Field& tool : body["tools"].items()) {
    const std::string type = tool["type"].string().value_or("function");
    if (type != "function" && type != "custom") {
      if (may_call) tool["type"].refuse("must be function or custom");
      continue;
    }
    const Field fields = tool[type];
    const std::string name = read_tool_name(fields);
    if (type == "custom") {
      chat.tools.add(tool, name,
                     function_tool(name, fields["description"].json(), custom_parameters(fields["format"])));
    } else {
      chat.tools.add(tool, name, tool.json());
    }
    chat.tools.show(name, chat.conversation.tools);
  }
  choose_tools(chat, body["tool_choice"]);
  return chat;
}

std::set<std::string> custom_tool_names(const Field& tools) {
  std::set<std::string> names;
  for (const Field& tool : tools.items()) {
    if (tool["type"].json() == "custom") names.insert(read_tool_name(tool["custom"]));
  }
  return names;
}

class ChatChoice final : public Choice {
 public:
  ChatChoice(OutputParser parser, const Tokenizer& tokenizer, const Field& body, bool with_logprobs)
      : parser_(std::move(parser)),
        tokenizer_(tokenizer),
        custom_tools_(custom_tool_names(body["tools"])),
        streamed_(is_streamed(body)),
        with_logprobs_(with_logprobs) {}

  void add_output(const engine::Output& output) override {
    parser_.push(output.text);
    if (!with_logprobs_) return;
    for (const engine::Sample& sample : output.tokens) logprobs_.push_back(describe_sample(tokenizer_, sample));
  }

  const char* end(const engine::Finish& finish) override {
    const StopCause cause = end_turn(parser_, finish);
    if (cause == StopCause::kToolCalls) return "tool_calls";
    return cause == StopCause::kLength ? "length" : "stop";
  }

  [[nodiscard]] bool has_news() const override { return first_ || parser_.has_events() || !logprobs_.empty(); }

  Json take_members() override {
    return {{streamed_ ? "delta" : "message", take_message()},
            {"logprobs", with_logprobs_ ? Json{{"content", std::exchange(logprobs_, Json::array())}} : Json()}};
  }

 private:
  Json take_message() {
    std::string reasoning;
    std::string content;
    Json calls = Json::array();
    for (const BlockEvent& event : parser_.take_events()) {
      const Block& block = parser_.blocks()[event.block];
      if (block.kind != Block::Kind::kCall) {
        (block.kind == Block::Kind::kText ? content : reasoning) += event.delta;
      } else if (custom_tools_.contains(block.name)) {
        if (event.step == BlockEvent::Step::kEnd && block.complete) calls.push_back(custom_call(event, block));
      } else if (streamed_ || block.complete) {
        add_to_calls(event, block, calls);
      }
    }
    Json message = Json::object();
    if (first_) message["role"] = "assistant";
    if (!reasoning.empty()) message["reasoning_content"] = std::move(reasoning);
    if (first_ || !content.empty()) message["content"] = content.empty() && !calls.empty() ? Json() : Json(content);
    if (!calls.empty()) message["tool_calls"] = std::move(calls);
    first_ = false;
    return message;
  }

  /// Its input comes in one piece.
  Json custom_call(const BlockEvent& event, const Block& block) {
    Json call = {{"id", block_id("call", id_, event.block)},
                 {"type", "custom"},
                 {"custom", {{"name", block.name}, {"input", custom_input(block.text)}}}};
    if (streamed_) call["index"] = calls_begun_++;
    return call;
  }

  void add_to_calls(const BlockEvent& event, const Block& block, Json& calls) {
    if (event.step == BlockEvent::Step::kEnd) return;
    if (event.step == BlockEvent::Step::kBegin) {
      ++calls_begun_;
      calls.push_back({{"id", block_id("call", id_, event.block)},
                       {"type", "function"},
                       {"function", {{"name", block.name}, {"arguments", ""}}}});
    } else if (calls.empty()) {
      calls.push_back(Json::object());
    }
    if (streamed_) calls.back()["index"] = calls_begun_ - 1;
    calls.back()["function"]["arguments"] = event.delta;  // Deltas that wait together are joined into one event.
  }

  OutputParser parser_;
  const Tokenizer& tokenizer_;
  std::set<std::string> custom_tools_;
  bool streamed_;
  bool with_logprobs_;
  std::string id_ = random_id("choice_");
  bool first_ = true;
  int calls_begun_ = 0;
  Json logprobs_ = Json::array();
};

}  // namespace

void chat_completions(const Exchange& exchange) {
  const Field& body = exchange.body;
  const ServedModel& model = exchange.model;
  Turn turn = prepare_turn(read_chat(body, model), exchange, kOpenAiFields);
  const bool with_logprobs = body["logprobs"].boolean().value_or(false);
  const int top_logprobs = body["top_logprobs"].integer(0, kMaxTopLogprobs).value_or(0);
  if (top_logprobs > 0 && !with_logprobs) body["top_logprobs"].refuse("needs \"logprobs\": true");
  turn.job.request.top_logprobs = top_logprobs;
  const OpenAiReply::Names names{"chatcmpl-", "chat.completion", "chat.completion.chunk", "delta"};
  auto reply = std::make_unique<OpenAiReply>(body, model.id, names, 1, [&](std::size_t /*prompt*/) {
    return std::make_unique<ChatChoice>(turn.parser, model.tokenizer, body, with_logprobs);
  });
  generate(exchange, std::move(turn.job), std::move(reply));
}

Json apply_template(const Exchange& exchange) {
  const ServedModel& model = exchange.model;
  Chat chat = read_chat(exchange.body, model);
  return {{"prompt", spell_prompt(render(chat, exchange), model)}};
}

}  // namespace tandem::api
