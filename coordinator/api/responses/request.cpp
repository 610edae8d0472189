#include "coordinator/api/responses/request.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "coordinator/api/errors.hpp"
#include "coordinator/api/json_parser.hpp"
#include "coordinator/api/responses/items.hpp"
#include "coordinator/api/routes.hpp"

namespace tandem::api {
namespace {

constexpr std::size_t kDefaultPage = 20;
/// A reference is a few bytes, and may stand for a whole reply any number of times.
constexpr std::size_t kMaxReferencedBytes = 64UL << 20U;

std::shared_ptr<const StoredResponse> find_stored(const ServedModel& model, std::string_view id) {
  auto stored = model.responses->find(id);
  if (!stored) throw NotFound(fmt::format("the response {:.100} is not stored; send the whole conversation", id));
  return stored;
}

void refuse_unsupported_options(const Field& body) {
  if (body["background"].boolean() == true) body["background"].refuse("is not supported; use \"stream\": true");
  for (const char* name : {"conversation", "prompt"}) {
    if (body[name].present()) body[name].refuse("is not supported; use input and previous_response_id");
  }
}

void add_stored_item(const StoredItem& item, ResponsesRequest& request) {
  const Json parsed = parse_json(item.json);
  add_item(Field(parsed), false, request);
  request.items.push_back(item);
}

/// An item with an id but neither a type nor a role is a reference too.
bool is_reference(const Field& item) {
  return item["type"].present() ? item["type"].json() == "item_reference"
                                : item["id"].present() && !item["role"].present();
}

/// The output item of a stored response, whose id is part of the item's: see block_id(). A conversation can do without
/// reasoning that is no longer stored, which gives nothing.
std::optional<StoredItem> referenced_item(const std::string& id, const ServedModel& model) {
  const std::size_t begin = id.find('_') + 1;
  if (const auto stored = model.responses->find("resp_" + id.substr(begin, id.rfind('_') - begin))) {
    const auto found = std::ranges::find(stored->output, id, &StoredItem::id);
    if (found != stored->output.end()) return *found;
  }
  if (id.starts_with("rs_")) return std::nullopt;
  throw NotFound(fmt::format("the item {:.100} is not stored; send the item itself, as with \"store\": false", id));
}

/// Gives an item what it needs to be listed.
StoredItem listed(Json item, std::string spare_id) {
  if (!item["id"].is_string()) item["id"] = std::move(spare_id);
  if (item["type"].is_null()) item["type"] = "message";
  if (item["type"] == "message" && item["content"].is_string()) {
    const char* type = item["role"] == "assistant" ? "output_text" : "input_text";
    item["content"] = Json::array({{{"type", type}, {"text", item["content"]}}});
  }
  return {item["id"].get<std::string>(), to_text(item)};
}

void add_input(const Field& input, const ServedModel& model, ResponsesRequest& request) {
  const Json lone = input.json().is_string() ? Json{{"role", "user"}, {"content", input.json()}} : Json();
  const std::vector<Field> items = lone.is_null() ? input.items() : std::vector{Field(lone)};
  const std::string id_prefix = random_id("item_");
  std::size_t referenced_bytes = 0;
  for (const Field& item : items) {
    if (!is_reference(item)) {
      add_item(item, &item == &items.back(), request);
      request.items.push_back(listed(item.json(), fmt::format("{}_{}", id_prefix, request.items.size())));
    } else if (const std::optional<StoredItem> stored = referenced_item(item["id"].required_string(), model)) {
      if ((referenced_bytes += stored->json.size()) > kMaxReferencedBytes) {
        input.refuse(fmt::format("refers to more than {} bytes of stored items", kMaxReferencedBytes));
      }
      add_stored_item(*stored, request);
    }
  }
}

std::string query_value(const std::string& query, const std::string& name) {
  const std::size_t at = ("&" + query).find("&" + name + "=");
  if (at == std::string::npos) return "";
  const std::string rest = query.substr(at + name.size() + 1);
  return rest.substr(0, rest.find('&'));
}

std::string list_items(const std::vector<StoredItem>& all, const std::string& query) {
  std::size_t limit = kDefaultPage;
  const std::string asked = query_value(query, "limit");
  if (!asked.empty() && std::from_chars(asked.data(), asked.data() + asked.size(), limit).ec != std::errc()) {
    throw BadRequest("limit", "must be a whole number");
  }
  const bool ascending = query_value(query, "order") == "asc";
  std::string after = query_value(query, "after");
  std::vector<const StoredItem*> page;
  std::string data;
  std::size_t seen = 0;
  for (; seen < all.size() && page.size() < limit; ++seen) {
    const StoredItem& item = all[ascending ? seen : all.size() - 1 - seen];
    if (after.empty()) {
      data.append(page.empty() ? "" : ",").append(item.json);
      page.push_back(&item);
    }
    if (item.id == after) after.clear();
  }
  return fmt::format(R"({{"object":"list","data":[{}],"first_id":{},"last_id":{},"has_more":{}}})", data,
                     page.empty() ? "null" : to_text(page.front()->id),
                     page.empty() ? "null" : to_text(page.back()->id), seen < all.size());
}

}  // namespace

ResponsesRequest read_responses_request(const Field& body, const ServedModel& model) {
  refuse_unsupported_options(body);
  ResponsesRequest request{.chat = begin_chat(body, model.defaults.template_options)};
  Conversation& conversation = request.chat.conversation;
  if (const auto text = body["instructions"].string()) conversation.messages.push_back({Role::kSystem, *text});
  add_request_tools(body["tools"], request);
  if (const auto previous = body["previous_response_id"].string()) {
    const auto stored = find_stored(model, *previous);
    for (const StoredItem& item : stored->input) add_stored_item(item, request);
    for (const StoredItem& item : stored->output) add_stored_item(item, request);
  }
  add_input(body["input"], model, request);
  if (request.items.empty() || conversation.messages.empty())
    body["input"].refuse("must be text or at least one message");
  const Json no_calls = "none";
  choose_tools(request.chat, request.compacts ? Field(no_calls) : body["tool_choice"]);
  if (!request.compacts) request.chat.demands.format = read_output_format(body["text"]["format"]);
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
  return list_items(find_stored(model, id)->input, request.query);
}

}  // namespace tandem::api
