#include "coordinator/api/chat/constraints.hpp"

#include <spdlog/spdlog.h>

#include <utility>

#include "coordinator/api/errors.hpp"
#include "coordinator/api/json_parser.hpp"
#include "coordinator/grammar/reasoning_limits.hpp"
#include "coordinator/grammar/schema/document.hpp"

namespace tandem::api {
namespace {

/// A choice is a word, or an object that has one as its type.
Field kind_of(const Field& choice) { return choice.json().is_object() ? choice["type"] : choice; }

/// Chat Completions nests the name, and the other protocols do not.
std::string read_chosen_name(const Field& tool) {
  if (tool["type"].json() == "tool_search") return "tool_search";
  const Field nested = tool["custom"].present() ? tool["custom"] : tool["function"];
  const Field name = nested.present() ? nested["name"] : tool["name"];
  return flat_name(tool["namespace"].string().value_or(""), name.required_string());
}

grammar::Callable read_callable(const std::string& definition) {
  Json function = std::move(parse_json(definition)["function"]);
  const Json& parameters = function["parameters"];
  std::string schema = parameters.is_null() ? "" : to_text(parameters);
  return {function["name"].get<std::string>(), std::move(schema)};
}

/// Nothing if the answer is free.
std::optional<grammar::Shape> shape_of(const Demands& demands, const std::vector<std::string>& offered) {
  grammar::Shape shape{.single_call = demands.single_call};
  for (const std::string& tool : demands.forced_tools) shape.calls.push_back(read_callable(tool));
  if (!shape.calls.empty()) return shape;
  if (demands.format) shape.json_schema = demands.format->schema;
  shape.allows_text = !demands.format;
  shape.allows_other_calls = shape.allows_text && !demands.allowed_tools;
  for (const std::string& tool : demands.allowed_tools ? *demands.allowed_tools : offered) {
    if (demands.strict_tools.contains(tool)) {
      shape.calls.push_back(read_callable(tool));
    } else if (!shape.allows_other_calls) {
      shape.calls.push_back({read_callable(tool).name});
    }
  }
  if (shape.allows_other_calls && shape.calls.empty()) return std::nullopt;
  return shape;
}

}  // namespace

std::optional<OutputFormat> read_output_format(const Field& format) {
  const std::string type = format["type"].string().value_or("text");
  if (type == "text") return std::nullopt;
  if (type != "json_object" && type != "json_schema") format["type"].refuse("must be text, json_object or json_schema");
  const Field schema = format["json_schema"].present() ? format["json_schema"]["schema"] : format["schema"];
  if (type == "json_object" && !schema.present()) return OutputFormat{R"({"type":"object"})", format};
  if (!schema.json().is_object()) schema.refuse("must be a JSON schema, as an object");
  return OutputFormat{to_text(schema.json()), schema};
}

ToolChoice read_tool_choice(const Field& choice) {
  const std::string kind = kind_of(choice).string().value_or("auto");
  if (kind == "auto" || kind == "none") return {.offers_tools = kind == "auto"};
  if (kind == "required" || kind == "any") return {.forces_call = true};
  if (kind == "function" || kind == "tool" || kind == "custom" || kind == "tool_search") {
    return {.forces_call = true, .names_one = true, .names = {read_chosen_name(choice)}};
  }
  if (kind != "allowed_tools") kind_of(choice).refuse("must be auto, none or required, or name a tool of the client");
  const Field allowed = choice["allowed_tools"].present() ? choice["allowed_tools"] : choice;
  ToolChoice result{.forces_call = allowed["mode"].string() == "required"};
  for (const Field& tool : allowed["tools"].items()) {
    const bool is_named = tool["name"].present() || tool["function"].present() || tool["custom"].present();
    if (is_named || tool["type"].json() == "tool_search") result.names.push_back(read_chosen_name(tool));
  }
  if (result.names.empty()) allowed["tools"].refuse("must name at least one tool of the client");
  return result;
}

std::vector<std::string> chosen_tools(const Field& choice, const std::vector<std::string>& tools) {
  std::vector<std::string> wanted = read_tool_choice(choice).names;
  if (tools.empty()) choice.refuse("needs at least one tool");
  if (wanted.empty()) return tools;
  std::vector<std::string> chosen;
  for (const std::string& tool : tools) {
    if (std::erase(wanted, read_callable(tool).name) > 0) chosen.push_back(tool);
  }
  if (!wanted.empty()) choice.refuse(fmt::format("names {:.100}, which is not among the tools", wanted.front()));
  return chosen;
}

std::string flat_name(const std::string& space, const std::string& name) {
  return space + (space.empty() || space.ends_with("__") ? "" : "__") + name;
}

std::optional<int> read_thinking_budget(const Field& body, std::optional<int> fallback) {
  std::vector<Field> spellings = {body["thinking_budget"], body["thinking_token_budget"],
                                  body["thinking_budget_tokens"], body["reasoning"]["max_tokens"],
                                  body["chat_template_kwargs"]["thinking_budget"]};
  if (body["thinking"].json().is_object()) spellings.push_back(body["thinking"]["budget_tokens"]);
  for (const Field& field : spellings) {
    if (const std::optional<int> tokens = field.saturated_integer(-1)) return tokens == -1 ? std::nullopt : tokens;
  }
  return fallback;
}

/// The system prompt is the place that keeps the cache through an agent's turns, which all have the same format.
void show_format(const Demands& demands, Conversation& conversation) {
  if (!demands.format || !demands.forced_tools.empty() || !grammar::has_descriptions(demands.format->schema)) return;
  std::vector<Message>& messages = conversation.messages;
  if (messages.empty() || messages[0].role != Role::kSystem) messages.insert(messages.begin(), {Role::kSystem, ""});
  messages[0].content.append("Answer with JSON that fits this schema:\n" + demands.format->schema, "\n\n");
}

grammar::CompiledShape constrain(const Demands& demands, const std::vector<std::string>& offered,
                                 bool starts_in_reasoning, const Exchange& exchange) {
  const ServedModel& model = exchange.model;
  grammar::CompiledShape compiled;
  if (std::optional<grammar::Shape> shape = shape_of(demands, offered)) {
    shape->starts_in_reasoning = starts_in_reasoning;
    try {
      compiled = model.grammars->compile(*shape, exchange.cancelled);
    } catch (const grammar::Unenforceable& error) {
      demands.format->source.refuse(fmt::format("cannot be enforced: {:.500}", error.what()));
    }
    if (!compiled.omissions.empty()) {
      const std::size_t others = compiled.omissions.size() - 1;
      spdlog::warn("{}{}", compiled.omissions[0],
                   others > 0 ? fmt::format(" (likewise for {} more tools)", others) : "");
    }
  }
  if (!starts_in_reasoning || !(demands.thinking_budget || demands.needs_answer)) return compiled;
  const grammar::ReasoningLimits::Rules rules{
      .budget = demands.thinking_budget,
      .stop_tokens = demands.needs_answer ? model.stop_tokens : std::vector<int>(),
      .may_end_on_call = !offered.empty() && !compiled.constraints};
  compiled.constraints = [rules, answer = compiled.constraints, &tokenizer = model.tokenizer] {
    return std::make_shared<grammar::ReasoningLimits>(rules, tokenizer, answer ? answer() : nullptr);
  };
  return compiled;
}

}  // namespace tandem::api
