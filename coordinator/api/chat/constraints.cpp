#include "coordinator/api/chat/constraints.hpp"

#include <fmt/format.h>

#include <utility>

#include "coordinator/api/errors.hpp"
#include "coordinator/grammar/thinking_budget.hpp"

namespace tandem::api {
namespace {

/// A choice is a word, or an object that has one as its type.
Field kind_of(const Field& choice) { return choice.json().is_object() ? choice["type"] : choice; }

/// Chat Completions nests the name, and the other protocols do not.
std::string read_chosen_name(const Field& tool) {
  if (tool["type"].json() == "tool_search") return "tool_search";
  const Field name = tool["function"].present() ? tool["function"]["name"] : tool["name"];
  return flat_name(tool["namespace"].string().value_or(""), name.required_string());
}

grammar::Callable read_callable(const std::string& definition) {
  Json function = std::move(Json::parse(definition)["function"]);
  return {function["name"].get<std::string>(), to_text(function["parameters"])};
}

grammar::Shape shape_of(const Demands& demands, const std::vector<std::string>& offered, bool starts_in_reasoning) {
  grammar::Shape shape{.starts_in_reasoning = starts_in_reasoning, .single_call = demands.single_call};
  for (const std::string& tool : demands.forced_tools) shape.calls.push_back(read_callable(tool));
  if (!shape.calls.empty()) return shape;
  shape.json_schema = demands.format->schema;
  for (const std::string& tool : offered) shape.calls.push_back({read_callable(tool).name});
  return shape;
}

grammar::ConstraintSource compile(grammar::Shape shape, const Demands& demands, grammar::Compiler& compiler) {
  try {
    return compiler.compile(shape);
  } catch (const grammar::Unenforceable& error) {
    const std::string problem = fmt::format("cannot be enforced: {:.500}", error.what());
    if (shape.json_schema) demands.format->source.refuse(problem);
    if (shape.calls.front().parameters.empty()) throw BadRequest("tool_choice", problem);
  }
  for (grammar::Callable& tool : shape.calls) tool.parameters.clear();
  return compile(std::move(shape), demands, compiler);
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
    const bool hosted = !tool["name"].present() && !tool["function"].present() && tool["type"].json() != "tool_search";
    if (!hosted) result.names.push_back(read_chosen_name(tool));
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

grammar::ConstraintSource constrain(const Demands& demands, const std::vector<std::string>& offered,
                                    bool starts_in_reasoning, const ServedModel& model) {
  grammar::ConstraintSource answer;
  if (demands.bind_answer())
    answer = compile(shape_of(demands, offered, starts_in_reasoning), demands, *model.grammars);
  if (!starts_in_reasoning || !demands.thinking_budget) return answer;
  return [answer, tokens = *demands.thinking_budget, &tokenizer = model.tokenizer] {
    return std::make_shared<grammar::ThinkingBudget>(tokens, tokenizer, answer ? answer() : nullptr);
  };
}

}  // namespace tandem::api
