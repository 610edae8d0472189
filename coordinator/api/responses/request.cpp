#include "coordinator/api/responses/request.hpp"

#include <fmt/format.h>

#include <charconv>
#include <utility>

#include "coordinator/api/errors.hpp"
#include "coordinator/api/routes.hpp"

namespace tandem::api {
namespace {

constexpr const char* kToolSearch = "tool_search";
constexpr std::size_t kDefaultPage = 20;

std::shared_ptr<const StoredResponse> find_stored(const ServedModel& model, std::string_view id) {
  auto stored = model.responses->find(id);
  if (!stored) throw NotFound(fmt::format("the response {:.100} is not stored; send the whole conversation", id));
  return stored;
}

/// A custom tool takes free text, which the model writes as the one parameter of a function.
Json custom_parameters(const Field& format) {
  std::string description = "The raw input, not JSON.";
  if (const auto grammar = format["definition"].string()) description += " It must match this grammar:\n" + *grammar;
  return {{"type", "object"},
          {"properties", {{"input", {{"type", "string"}, {"description", description}}}}},
          {"required", Json::array({"input"})}};
}

/// Hosted tools, such as web_search, are left out.
void add_tools(const Field& tools, const std::string& space, ResponsesRequest& request) {
  using Kind = ClientTool::Kind;
  for (const Field& tool : tools.items()) {
    const std::string type = tool["type"].string().value_or("function");
    if (type == "namespace") add_tools(tool["tools"], read_tool_name(tool), request);
    const bool searches = type == kToolSearch && tool["execution"].json() == "client";
    if (type != "function" && type != "custom" && !searches) continue;
    const Kind named_kind = type == "custom" ? Kind::kCustom : Kind::kFunction;
    const ClientTool known =
        searches ? ClientTool{Kind::kSearch, kToolSearch} : ClientTool{named_kind, read_tool_name(tool), space};
    const std::string name = flat_name(known.space, known.name);
    if (!request.tools.emplace(name, known).second) continue;
    const Json parameters = type == "custom" ? custom_parameters(tool["format"]) : tool["parameters"].json();
    add_tool(request.chat, tool, function_tool(name, tool["description"].json(), parameters));
  }
}

std::string read_reasoning(const Field& item) {
  const std::string replayed = item["encrypted_content"].string().value_or("");
  if (replayed.starts_with(kReasoningPrefix)) return replayed.substr(kReasoningPrefix.size());
  const std::string text = read_content(item["content"], Unreadable::kNote, kParagraph).text();
  return text.empty() ? read_content(item["summary"], Unreadable::kNote, kParagraph).text() : text;
}

ToolCall read_call(const Field& item, const std::string& type) {
  std::string id = read_call_id(item["call_id"]);
  if (type == "tool_search_call") return {kToolSearch, read_arguments(item["arguments"]), std::move(id)};
  return {flat_name(item["namespace"].string().value_or(""), item["name"].string().value_or("")),
          type == "custom_tool_call" ? to_text({{"input", item["input"].json()}}) : read_arguments(item["arguments"]),
          std::move(id)};
}

/// One turn of the model comes back as several items.
Message& assistant_turn(std::vector<Message>& messages) {
  if (messages.empty() || messages.back().role != Role::kAssistant) messages.push_back({Role::kAssistant, ""});
  return messages.back();
}

void add_message_item(const Field& item, bool last, std::vector<Message>& messages) {
  const Role role = read_role(item["role"]);
  Content content = read_content(item["content"], unreadable_in(role, last), "\n");
  if (role == Role::kAssistant) {
    assistant_turn(messages).content.append(std::move(content), kParagraph);
  } else if (role == Role::kSystem && messages.size() == 1 && messages[0].role == Role::kSystem) {
    messages[0].content.append(std::move(content), kParagraph);
  } else {
    messages.push_back({role, std::move(content)});
  }
}

/// Items of other types record what hosted tools did, and are skipped.
void add_item(const Field& item, bool last, ResponsesRequest& request) {
  std::vector<Message>& messages = request.chat.conversation.messages;
  const std::string type = item["type"].string().value_or("message");
  if (type == "message") {
    add_message_item(item, last, messages);
  } else if (type == "reasoning") {
    std::optional<std::string>& reasoning = assistant_turn(messages).reasoning;
    reasoning = reasoning.value_or("") + read_reasoning(item);
  } else if (type == "function_call" || type == "custom_tool_call" || type == "tool_search_call") {
    assistant_turn(messages).tool_calls.push_back(read_call(item, type));
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    const Field output = item["output"];
    const bool is_object = output.json().is_object();
    messages.push_back(
        {Role::kTool, is_object ? to_text(output.json()) : read_content(output, Unreadable::kNote, "\n")});
    messages.back().call_id = read_call_id(item["call_id"]);
  } else if (type == "tool_search_output") {
    add_tools(item["tools"], "", request);
    messages.push_back({Role::kTool, to_text(item["tools"].json())});
    messages.back().call_id = read_call_id(item["call_id"]);
  }
}

void refuse_unsupported_options(const Field& body) {
  if (body["background"].boolean() == true) body["background"].refuse("is not supported; use \"stream\": true");
  for (const char* name : {"conversation", "prompt"}) {
    if (body[name].present()) body[name].refuse("is not supported; use input and previous_response_id");
  }
  if (body["truncation"].json() == "auto") body["truncation"].refuse("other than \"disabled\" is not supported");
  if (body["top_logprobs"].saturated_integer(0) > 0) body["top_logprobs"].refuse("needs /v1/chat/completions");
}

Json stored_history(const Field& previous, const ServedModel& model) {
  if (!previous.present()) return Json::array();
  const auto stored = find_stored(model, previous.required_string());
  Json items = Json::parse(stored->input_items);
  Json response = Json::parse(stored->response);
  for (Json& item : response["output"]) items.push_back(std::move(item));
  return items;
}

/// An item with an id but neither a type nor a role is a reference too.
bool is_reference(const Field& item) {
  return item["type"].present() ? item["type"].json() == "item_reference"
                                : item["id"].present() && !item["role"].present();
}

/// The output item of a stored response, whose id is part of the item's: see block_id(). A conversation can do without
/// reasoning that is no longer stored, which gives null.
Json referenced_item(const std::string& id, const ServedModel& model) {
  const std::size_t begin = id.find('_') + 1;
  if (const auto stored = model.responses->find("resp_" + id.substr(begin, id.rfind('_') - begin))) {
    Json response = Json::parse(stored->response);
    for (Json& item : response["output"]) {
      if (item["id"] == id) return std::move(item);
    }
  }
  if (id.starts_with("rs_")) return nullptr;
  throw NotFound(fmt::format("the item {:.100} is not stored; send the item itself, as with \"store\": false", id));
}

/// Gives an item what it needs to be listed.
Json listed(Json item) {
  if (!item["id"].is_string()) item["id"] = random_id("item_");
  if (item["type"].is_null()) item["type"] = "message";
  if (item["type"] == "message" && item["content"].is_string()) {
    const char* type = item["role"] == "assistant" ? "output_text" : "input_text";
    item["content"] = Json::array({{{"type", type}, {"text", item["content"]}}});
  }
  return item;
}

std::string query_value(const std::string& query, const std::string& name) {
  const std::size_t at = ("&" + query).find("&" + name + "=");
  if (at == std::string::npos) return "";
  const std::string rest = query.substr(at + name.size() + 1);
  return rest.substr(0, rest.find('&'));
}

Json list_items(const Json& all, const std::string& query) {
  std::size_t limit = kDefaultPage;
  const std::string asked = query_value(query, "limit");
  if (!asked.empty() && std::from_chars(asked.data(), asked.data() + asked.size(), limit).ec != std::errc()) {
    throw BadRequest("limit", "must be a whole number");
  }
  const bool ascending = query_value(query, "order") == "asc";
  std::string after = query_value(query, "after");
  Json page = Json::array();
  std::size_t seen = 0;
  for (; seen < all.size() && page.size() < limit; ++seen) {
    const Json& item = all[ascending ? seen : all.size() - 1 - seen];
    if (after.empty()) page.push_back(item);
    if (item["id"] == after) after.clear();
  }
  return {{"object", "list"},
          {"data", page},
          {"first_id", page.empty() ? Json() : page.front()["id"]},
          {"last_id", page.empty() ? Json() : page.back()["id"]},
          {"has_more", seen < all.size()}};
}

}  // namespace

ResponsesRequest read_responses_request(const Field& body, const ServedModel& model) {
  refuse_unsupported_options(body);
  ResponsesRequest request{.chat = begin_chat(body, model.defaults.template_options)};
  Conversation& conversation = request.chat.conversation;
  if (const auto text = body["instructions"].string()) conversation.messages.push_back({Role::kSystem, *text});
  add_tools(body["tools"], "", request);

  request.items = stored_history(body["previous_response_id"], model);
  for (const Field& item : Field(request.items).items()) add_item(item, false, request);
  const Field input = body["input"];
  const Json lone = input.json().is_string() ? Json{{"role", "user"}, {"content", input.json()}} : Json();
  const std::vector<Field> items = lone.is_null() ? input.items() : std::vector{Field(lone)};
  for (const Field& item : items) {
    const Json referenced = is_reference(item) ? referenced_item(item["id"].required_string(), model) : Json();
    const Field whole = is_reference(item) ? Field(referenced) : item;
    if (is_reference(item) && !whole.present()) continue;
    add_item(whole, &item == &items.back(), request);
    request.items.push_back(listed(whole.json()));
  }
  if (request.items.empty() || conversation.messages.empty()) input.refuse("must be text or at least one message");
  choose_tools(request.chat, body["tool_choice"]);
  request.chat.demands.format = read_output_format(body["text"]["format"]);
  return request;
}

Json count_response_tokens(const Exchange& exchange) {
  const std::size_t count = count_tokens(read_responses_request(exchange.body, exchange.model).chat, exchange);
  return {{"object", "response.input_tokens"}, {"input_tokens", count}};
}

std::string stored_response(const http::Request& request, const ServedModel& model) {
  constexpr std::string_view kItems = "/input_items";
  std::string_view id = std::string_view(request.path).substr(std::string_view("/v1/responses/").size());
  if (request.method == "DELETE") {
    model.responses->erase(find_stored(model, id)->id);
    return to_text({{"id", id}, {"object", "response.deleted"}, {"deleted", true}});
  }
  if (!id.ends_with(kItems)) return find_stored(model, id)->response;
  id.remove_suffix(kItems.size());
  return to_text(list_items(Json::parse(find_stored(model, id)->input_items), request.query));
}

}  // namespace tandem::api
