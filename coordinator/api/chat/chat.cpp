#include "coordinator/api/chat/chat.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "coordinator/api/chat/efforts.hpp"
#include "coordinator/api/chat/prompt_encoder.hpp"
#include "coordinator/api/no_effect.hpp"
#include "coordinator/text/python_text.hpp"

namespace tandem::api {
namespace {

void apply_switch(const Field& field, std::optional<bool>& option) {
  if (field.present()) option = field.boolean();
}

/// Moves reasoning that a prefill spells with tags out of its content.
void split_prefill(Message& prefill) {
  const std::string text = prefill.content.text();
  std::string_view rest = python::lstrip(text);
  if (!rest.starts_with(kThinkOpen)) return;
  rest.remove_prefix(kThinkOpen.size());
  const std::size_t end = rest.find(kThinkClose);
  add_reasoning(prefill, rest.substr(0, end));
  prefill.content =
      std::string(end == std::string_view::npos ? "" : python::lstrip(rest.substr(end + kThinkClose.size())));
}

/// The beginning of the reply, as the client has written it.
struct Prefill {
  std::string reasoning;
  Content answer;
  bool in_reasoning = false;
};

/// Removes the message that the reply is to continue. A grammar binds whole answers, so it starts a new one.
std::optional<Prefill> take_prefill(Chat& chat) {
  std::vector<Message>& messages = chat.conversation.messages;
  const bool open_ended =
      messages.size() > 1 && messages.back().role == Role::kAssistant && messages.back().tool_calls.empty();
  if (!open_ended || !chat.continues || !chat.options.add_generation_prompt) return std::nullopt;
  Message last = messages.back();
  const std::string spelled = last.content.text();
  split_prefill(last);
  const bool has_answer = !last.content.stripped().empty();
  if (chat.demands.bind_answer() && has_answer) return std::nullopt;
  messages.pop_back();
  Prefill prefill{std::string(python::lstrip(last.reasoning.value_or(""))), has_answer ? last.content : Content()};
  if (has_answer || spelled.find(kThinkClose) != std::string::npos) return prefill;
  prefill.in_reasoning = true;
  const bool is_empty = prefill.reasoning.empty() && python::strip(spelled).empty();
  return is_empty ? std::nullopt : std::optional(prefill);
}

/// Older templates lack some of the variables that a request may set.
void log_idle_options(const TemplateOptions& options, const ServedModel& model) {
  const TemplateOptions& defaults = model.defaults.template_options;
  if (options.preserve_thinking != defaults.preserve_thinking && !model.chat_template.has_preserve_thinking()) {
    log_no_effect("field", "preserve_thinking");
  }
  if (options.reasoning_effort != defaults.reasoning_effort && !model.chat_template.has_reasoning_effort()) {
    log_no_effect("field", "reasoning_effort");
  }
}

/// The prompt's tokens and pictures, with the turn that the reply will complete.
ReplyMemory::Spelling encode(const Prompt& prompt, const Exchange& exchange, engine::Request& request) {
  EncodedPrompt encoded = encode_prompt(prompt, exchange);
  request.prompt = std::move(encoded.tokens);
  request.pictures = std::move(encoded.pictures);
  const std::shared_ptr<ReplyMemory>& replies = exchange.model.replies;
  return replies ? replies->respell(request.prompt, request.pictures) : ReplyMemory::Spelling{};
}

/// The model can match results to calls only by their order, and clients send them as they finish.
void order_tool_results(std::vector<Message>& messages) {
  for (auto turn = messages.begin(); turn != messages.end(); ++turn) {
    if (turn->tool_calls.size() < 2) continue;
    std::map<std::string_view, std::size_t> places;
    for (const ToolCall& call : turn->tool_calls) places.emplace(call.id, places.size());
    const auto end =
        std::find_if(turn + 1, messages.end(), [](const Message& next) { return next.role != Role::kTool; });
    if (!std::all_of(turn + 1, end, [&](const Message& result) { return places.contains(result.call_id); })) continue;
    std::stable_sort(turn + 1, end,
                     [&](const Message& a, const Message& b) { return places[a.call_id] < places[b.call_id]; });
  }
}

std::string describe_thinking(const Prompt& prompt, const TemplateOptions& options,
                              const TemplateStyle& chat_template) {
  if (!prompt.starts_in_reasoning) return "off";
  if (!chat_template.has_reasoning_effort()) return "on";
  return std::string(effort_name(chat_template.effort(options.reasoning_effort)));
}

}  // namespace

void apply_effort(const Field& field, TemplateOptions& options) {
  if (field.present() && !apply_effort(field.required_string(), options)) {
    log_no_effect("unknown effort", field.required_string());
  }
}

/// Clients have many ways to ask for thinking. The later ones here win.
Chat begin_chat(const Field& body, const TemplateOptions& defaults) {
  TemplateOptions options = defaults;
  const Field think = body["think"];
  if (think.json().is_boolean()) options.enable_thinking = think.boolean();
  for (const Field& effort : {think, body["reasoning"]["effort"], body["reasoning_effort"]}) {
    if (!effort.present() || (effort.path() == think.path() && !think.json().is_string())) continue;
    options.enable_thinking = true;
    apply_effort(effort, options);
  }
  apply_switch(body["reasoning"]["enabled"], options.enable_thinking);
  if (const Field thinking = body["thinking"]; thinking.json().is_boolean()) {
    options.enable_thinking = thinking.boolean();
  } else if (const auto type = thinking["type"].string()) {
    options.enable_thinking = *type != "disabled";
  }
  const Field kwargs = body["chat_template_kwargs"];
  for (const Field& scope : {body, kwargs}) {
    apply_switch(scope["enable_thinking"], options.enable_thinking);
    apply_switch(scope["preserve_thinking"], options.preserve_thinking);
  }
  apply_effort(kwargs["reasoning_effort"], options);
  if (kwargs["reasoning_effort"].json() == "high") options.reasoning_effort = ReasoningEffort::kHigh;
  return {.conversation = {},
          .options = options,
          .demands = {.single_call = body["parallel_tool_calls"].boolean() == false},
          .cache_key = body["prompt_cache_key"].string_or_empty()};
}

Role read_role(const Field& field) {
  const std::string role = field.required_string();
  if (role == "system" || role == "developer") return Role::kSystem;
  if (role == "user") return Role::kUser;
  if (role == "assistant") return Role::kAssistant;
  if (role == "tool" || role == "function") return Role::kTool;
  field.refuse("must be system, developer, user, assistant or tool");
}

std::string read_arguments(const Field& arguments) {
  return arguments.json().is_string() ? arguments.required_string() : to_text(arguments.json());
}

/// No choice changes the prompt, so that it stays cached.
void choose_tools(Chat& chat, const Field& choice) {
  const ToolChoice chosen = read_tool_choice(choice);
  if (!chosen.offers_tools) {
    if (!chat.tools.definitions().empty()) chat.demands.allowed_tools.emplace();
  } else if (chosen.forces_call) {
    chat.demands.forced_tools = chosen_tools(choice, chat.tools.definitions());
    chat.demands.single_call = chat.demands.single_call || chosen.names_one;
  } else if (!chosen.names.empty()) {
    chat.demands.allowed_tools = chosen_tools(choice, chat.tools.definitions());
  }
}

Prompt render(Chat& chat, const Exchange& exchange) {
  const ServedModel& model = exchange.model;
  read_documents(chat.conversation.messages, exchange);
  const std::optional<Prefill> prefill = take_prefill(chat);
  if (prefill && (prefill->in_reasoning || !prefill->reasoning.empty())) chat.options.enable_thinking = true;
  order_tool_results(chat.conversation.messages);
  if (model.tools->keep_or_restore(chat.cache_key, chat.conversation)) chat.demands.allowed_tools.emplace();
  show_format(chat.demands, chat.conversation);
  Prompt prompt = render_prompt(model.chat_template, chat.conversation, chat.options);
  if (!prefill) return prompt;
  if (prefill->in_reasoning) {
    prompt.append(prefill->reasoning, AddedTokens::kTags);
  } else if (std::exchange(prompt.starts_in_reasoning, false)) {
    prompt.append(python::rstrip(prefill->reasoning), AddedTokens::kTags);
    prompt.append("\n</think>\n\n");
  }
  prompt.append_content(prefill->answer, AddedTokens::kTags);
  return prompt;
}

Turn prepare_turn(Chat chat, const Exchange& exchange, const GenerationFields& fields) {
  const Field& body = exchange.body;
  const ServedModel& model = exchange.model;
  log_idle_options(chat.options, model);
  const Prompt prompt = render(chat, exchange);
  Demands& demands = chat.demands;
  demands.thinking_budget = read_thinking_budget(body, model.defaults.thinking_budget);
  demands.strict_tools = chat.tools.strict();
  const std::vector<std::string>& tools = demands.allowed_tools ? *demands.allowed_tools : chat.tools.definitions();
  const ChatPresets& presets = model.defaults.presets;
  const SamplingSettings preset = prompt.starts_in_reasoning ? presets.thinking : presets.not_thinking;
  Job job{.request = read_generation(body, model, preset, fields),
          .thinking = describe_thinking(prompt, chat.options, model.chat_template)};
  job.request.starts_in_reasoning = prompt.starts_in_reasoning;
  if (!tools.empty()) job.request.call_start = model.tokenizer.find_token(kCallOpen);
  ReplyMemory::Spelling turn = encode(prompt, exchange, job.request);
  if (model.replies) job.on_reply = std::bind_front(&ReplyMemory::remember, model.replies, std::move(turn));
  demands.needs_answer = !job.request.ignore_eos;
  grammar::CompiledShape shape = constrain(demands, tools, prompt.starts_in_reasoning, exchange);
  job.constraints = std::move(shape.constraints);
  CallRules rules{.tools = read_tool_types(tools), .single_call = demands.single_call};
  rules.readers = std::move(shape.readers);
  return {std::move(job), OutputParser(prompt.starts_in_reasoning, std::move(rules))};
}

std::size_t count_tokens(Chat chat, const Exchange& exchange) {
  engine::Request request;
  encode(render(chat, exchange), exchange, request);
  return request.prompt.size();
}

StopCause end_turn(OutputParser& parser, const engine::Finish& finish) {
  parser.finish(finish.reason == engine::FinishReason::kStopToken ? Ending::kNatural : Ending::kCutOff);
  bool calls = false;
  for (const Block& block : parser.blocks()) {
    if (!block.complete) return StopCause::kLength;
    calls = calls || block.kind == Block::Kind::kCall;
  }
  if (finish.reason == engine::FinishReason::kLength) return StopCause::kLength;
  if (calls) return StopCause::kToolCalls;
  return finish.reason == engine::FinishReason::kStopString ? StopCause::kStopString : StopCause::kEndOfTurn;
}

std::string block_id(std::string_view prefix, std::string_view reply_id, std::size_t block) {
  return fmt::format("{}_{}_{}", prefix, reply_id.substr(reply_id.find_first_of("-_") + 1), block);
}

}  // namespace tandem::api
