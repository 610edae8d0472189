#include "coordinator/api/chat/tools.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "coordinator/api/json_parser.hpp"

namespace tandem::api {
namespace {

constexpr std::size_t kMaxTools = 2048;
constexpr std::size_t kMaxToolBytes = 1UL << 20U;
constexpr std::size_t kMaxToolNameBytes = 1024;

}  // namespace

std::string read_tool_name(const Field& tool) {
  std::string name = tool["name"].required_string();
  if (name.empty()) tool["name"].refuse("must not be empty");
  if (name.size() > kMaxToolNameBytes)
    tool["name"].refuse(fmt::format("must have at most {} bytes", kMaxToolNameBytes));
  return name;
}

Json function_tool(const std::string& name, const Json& description, const Json& parameters) {
  Json function = {{"name", name}};
  if (!description.is_null()) function["description"] = description;
  if (!parameters.is_null()) function["parameters"] = parameters;
  return {{"type", "function"}, {"function", std::move(function)}};
}

Json custom_parameters(const Field& format) {
  std::string description = "The raw input, not JSON.";
  const Field grammar = format["grammar"].json().is_object() ? format["grammar"] : format;
  if (const auto text = grammar["definition"].string()) description += " It must match this grammar:\n" + *text;
  return {{"type", "object"},
          {"properties", {{"input", {{"type", "string"}, {"description", description}}}}},
          {"required", Json::array({"input"})}};
}

/// The model may have named the parameter otherwise.
std::string custom_input(const std::string& arguments) {
  const Json object = parse_object(arguments);
  if (object.empty()) return "";
  const Json& input = object.contains("input") ? object["input"] : object.front();
  return input.is_string() ? input.get<std::string>() : to_text(input);
}

void ToolSet::add(const Field& source, const std::string& name, const Json& definition) {
  std::string text = to_text(definition);
  if (text.size() > kMaxToolBytes) source.refuse(fmt::format("must have at most {} bytes", kMaxToolBytes));
  const auto [place, is_new] = entries_.emplace(name, Entry{definitions_.size()});
  if (entries_.size() > kMaxTools) source.refuse(fmt::format("is beyond the limit of {} tools", kMaxTools));
  const Field function = source["function"].json().is_object() ? source["function"] : source;
  if (function["strict"].json() == true) strict_.insert(text);
  if (is_new) definitions_.emplace_back();
  Entry& entry = place->second;
  entry.shown = entry.shown && definitions_[entry.index] == text;
  definitions_[entry.index] = std::move(text);
}

void ToolSet::show(const std::string& name, std::vector<std::string>& place) {
  const auto found = entries_.find(name);
  if (found == entries_.end() || std::exchange(found->second.shown, true)) return;
  place.push_back(definitions_[found->second.index]);
}

bool ToolMemory::keep_or_restore(const std::string& cache_key, Conversation& conversation) {
  if (cache_key.empty()) return false;
  const std::vector<Message>& messages = conversation.messages;
  const auto first_reply = std::ranges::find(messages, Role::kAssistant, &Message::role);
  std::string opening = cache_key;
  for (auto message = messages.begin(); message != first_reply; ++message) opening += '\0' + message->content.text();
  const std::size_t key = std::hash<std::string>()(opening);
  if (!conversation.tools.empty()) {
    std::size_t bytes = 0;
    for (const std::string& tool : conversation.tools) bytes += tool.size();
    tools_.put(key, std::make_shared<const std::vector<std::string>>(conversation.tools), bytes);
  } else if (const auto earlier = tools_.find(key); earlier && first_reply != messages.end()) {
    conversation.tools = **earlier;
    return true;
  }
  return false;
}

}  // namespace tandem::api
