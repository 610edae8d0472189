#include "coordinator/api/chat/chat.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "coordinator/api/chat/efforts.hpp"
#include "coordinator/api/chat/prompt_encoder.hpp"
#include "coordinator/text/python_text.hpp"

namespace tandem::api {
namespace {

constexpr std::size_t kMaxTools = 2048;
constexpr std::size_t kMaxToolBytes = 1UL << 20U;

void apply_switch(const Field& field, std::optional<bool>& option) {
  if (field.present()) option = field.boolean();
}

/// Removes the message that the reply is to continue. A grammar binds whole answers, so it starts a new one.
std::optional<Message> take_prefill(Chat& chat) {
  std::vector<Message>& messages = chat.conversation.messages;
  const bool open_ended =
      messages.size() > 1 && messages.back().role == Role::kAssistant && messages.back().tool_calls.empty();
  if (!open_ended || !chat.continues || !chat.options.add_generation_prompt) return std::nullopt;
  if (chat.demands.bind_answer() && !messages.back().content.stripped().empty()) return std::nullopt;
  Message prefill = std::move(messages.back());
  messages.pop_back();
  return prefill;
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
    field.refuse(fmt::format("must be {}", kEffortNames));
  }
}

/// Clients have many ways to ask for thinking. The later ones here win.
Chat begin_chat(const Field& body, const TemplateOptions& defaults) {
  TemplateOptions options = defaults;
  for (const Field& effort : {body["reasoning"]["effort"], body["reasoning_effort"]}) {
    if (effort.present()) options.enable_thinking = true;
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
          .demands = {.single_call = body["parallel_tool_calls"].boolean() == false}};
}

Role read_role(const Field& field) {
  const std::string role = field.required_string();
  if (role == "system" || role == "developer") return Role::kSystem;
  if (role == "user") return Role::kUser;
  if (role == "assistant") return Role::kAssistant;
  if (role == "tool" || role == "function") return Role::kTool;
  field.refuse("must be system, developer, user, assistant or tool");
}

std::string read_call_id(const Field& id) { return id.json().is_string() ? id.required_string() : ""; }

std::string read_arguments(const Field& arguments) {
  return arguments.json().is_string() ? arguments.required_string() : to_text(arguments.json());
}

std::string read_tool_name(const Field& tool) {
  std::string name = tool["name"].required_string();
  if (name.empty()) tool["name"].refuse("must not be empty");
  return name;
}

void add_tool(Chat& chat, const Field& source, const Json& definition) {
  std::vector<std::string>& tools = chat.conversation.tools;
  if (tools.size() == kMaxTools) source.refuse(fmt::format("is beyond the limit of {} tools", kMaxTools));
  tools.push_back(to_text(definition));
  if (tools.back().size() > kMaxToolBytes) source.refuse(fmt::format("must have at most {} bytes", kMaxToolBytes));
  const Field function = source["function"].json().is_object() ? source["function"] : source;
  if (function["strict"].json() == true) chat.demands.strict_tools.insert(tools.back());
}

/// A forced call leaves the prompt as it is, so that it stays cached.
void choose_tools(Chat& chat, const Field& choice) {
  const ToolChoice chosen = read_tool_choice(choice);
  std::vector<std::string>& tools = chat.conversation.tools;
  if (!chosen.offers_tools) {
    tools.clear();
  } else if (chosen.forces_call) {
    chat.demands.forced_tools = chosen_tools(choice, tools);
    chat.demands.single_call = chat.demands.single_call || chosen.names_one;
  } else if (!chosen.names.empty()) {
    tools = chosen_tools(choice, tools);
  }
}

Json function_tool(const std::string& name, const Json& description, const Json& parameters) {
  Json function = {{"name", name}};
  if (!description.is_null()) function["description"] = description;
  if (!parameters.is_null()) function["parameters"] = parameters;
  return {{"type", "function"}, {"function", std::move(function)}};
}

Prompt render(Chat chat, const ServedModel& model) {
  const std::optional<Message> prefill = take_prefill(chat);
  order_tool_results(chat.conversation.messages);
  show_format(chat.demands, chat.conversation);
  Prompt prompt = render_prompt(model.chat_template, chat.conversation, chat.options);
  if (!prefill || prefill->content.stripped().empty()) return prompt;
  if (std::exchange(prompt.starts_in_reasoning, false)) {
    prompt.append(python::strip(prefill->reasoning.value_or("")), AddedTokens::kTags);
    prompt.append("\n</think>\n\n");
  }
  prompt.append_content(prefill->content, AddedTokens::kTags);
  return prompt;
}

Turn prepare_turn(Chat chat, const Exchange& exchange, const GenerationFields& fields) {
  const Field& body = exchange.body;
  const ServedModel& model = exchange.model;
  CallRules rules{.tools = read_tool_types(chat.conversation.tools), .single_call = chat.demands.single_call};
  Demands demands = chat.demands;
  demands.thinking_budget = read_thinking_budget(body, model.defaults.thinking_budget);
  const std::vector<std::string> tools = chat.conversation.tools;
  const TemplateOptions options = chat.options;
  const Prompt prompt = render(std::move(chat), model);
  const ChatPresets& presets = model.defaults.presets;
  const SamplingSettings preset = prompt.starts_in_reasoning ? presets.thinking : presets.not_thinking;
  Job job{.request = read_generation(body, model, preset, fields),
          .thinking = describe_thinking(prompt, options, model.chat_template)};
  EncodedPrompt encoded = encode_prompt(prompt, exchange);
  job.request.prompt = std::move(encoded.tokens);
  job.request.pictures = std::move(encoded.pictures);
  demands.needs_answer = !job.request.ignore_eos;
  grammar::CompiledShape shape = constrain(demands, tools, prompt.starts_in_reasoning, exchange);
  job.constraints = std::move(shape.constraints);
  rules.readers = std::move(shape.readers);
  return {std::move(job), OutputParser(prompt.starts_in_reasoning, std::move(rules))};
}

std::size_t count_tokens(Chat chat, const Exchange& exchange) {
  return encode_prompt(render(std::move(chat), exchange.model), exchange).tokens.size();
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
