// The replies of OpenAI's Responses.
#include <algorithm>
#include <ctime>
#include <utility>

#include "common/limits.hpp"
#include "coordinator/api/chat/block_reply.hpp"
#include "coordinator/api/errors.hpp"
#include "coordinator/api/responses/request.hpp"
#include "coordinator/api/responses/text_logprobs.hpp"
#include "coordinator/api/routes.hpp"

namespace tandem::api {
namespace {

/// How the one part of a message or of reasoning is named.
struct PartNames {
  const char* list;
  const char* index;
  const char* type;
  const char* part_event;
  const char* text_event;
};

constexpr PartNames kOutputText{"content", "content_index", "output_text", "content_part", "output_text"};
constexpr PartNames kReasoningText{"content", "content_index", "reasoning_text", "content_part", "reasoning_text"};
constexpr PartNames kSummaryText{"summary", "summary_index", "summary_text", "reasoning_summary_part",
                                 "reasoning_summary_text"};

Json response_usage(const engine::Finish& finish) {
  return {{"input_tokens", finish.prompt_tokens},
          {"input_tokens_details", {{"cached_tokens", finish.cache.cached_tokens}, {"cache_write_tokens", 0}}},
          {"output_tokens", finish.completion_tokens},
          {"output_tokens_details", {{"reasoning_tokens", finish.reasoning_tokens}}},
          {"total_tokens", finish.prompt_tokens + finish.completion_tokens}};
}

/// A response that has just begun. It repeats the request's settings.
Json new_response(const Field& body, const std::string& id, const std::string& model_id) {
  Json response = {{"id", id},
                   {"object", "response"},
                   {"created_at", std::time(nullptr)},
                   {"status", "in_progress"},
                   {"model", model_id},
                   {"output", Json::array()},
                   {"tools", Json::array()},
                   {"tool_choice", "auto"},
                   {"parallel_tool_calls", true},
                   {"store", body["store"].boolean().value_or(true)}};
  for (const char* name : {"error", "incomplete_details", "usage"}) response[name] = nullptr;
  for (const char* name : {"tools", "tool_choice", "parallel_tool_calls", "instructions", "previous_response_id",
                           "max_output_tokens", "temperature", "top_p", "reasoning", "metadata", "text"}) {
    if (body[name].present() || !response.contains(name)) response[name] = body[name].json();
  }
  return response;
}

bool includes(const Field& body, const char* name) {
  return std::ranges::any_of(body["include"].items(), [&](const Field& each) { return each.json() == name; });
}

class ResponsesReply final : public BlockReply {
 public:
  ResponsesReply(const Field& body, const ServedModel& model, Turn& turn, ResponsesRequest request)
      : BlockReply(body, "resp_", std::move(turn.parser)),
        tools_(std::move(request.tools)),
        response_(new_response(body, id(), model.id)),
        summarizes_(body["reasoning"]["summary"].string().value_or("none") != "none"),
        includes_encrypted_(includes(body, "reasoning.encrypted_content")),
        compacts_(request.compacts) {
    if (turn.job.request.top_logprobs > 0 || includes(body, "message.output_text.logprobs")) {
      logprobs_.emplace(model.tokenizer, turn.job.request.starts_in_reasoning);
    }
    if (response_["store"] == false) return;
    store_ = model.responses;
    if (!compacts_) input_items_ = std::move(request.items);
  }

  void add_output(int choice, const engine::Output& output) override {
    BlockReply::add_output(choice, output);
    if (!logprobs_) return;
    for (const engine::Sample& sample : output.tokens) logprobs_->add(sample);
  }

  /// Codex counts only data, and OpenAI's SDK refuses the other names for it.
  [[nodiscard]] std::string heartbeat() const override { return named_event("keepalive"); }

  std::string finish(const engine::Finish& finish) override {
    const bool cut = cause() == StopCause::kLength;
    const char* status = cut ? "incomplete" : "completed";
    response_["status"] = status;
    if (cut) response_["incomplete_details"] = {{"reason", "max_output_tokens"}};
    Json& output = response_["output"];
    for (std::size_t index = 0; index < blocks().size() && !compacts_; ++index) {
      if (blocks()[index].complete) output.push_back(item(index, blocks()[index]));
    }
    std::string events;
    if (compacts_) {
      output.push_back(compaction_item());
      for (const char* type : {"output_item.added", "output_item.done"}) {
        events += event(type, {{"output_index", 0}, {"item", output.back()}});
      }
    }
    response_["usage"] = response_usage(finish);
    report_window(finish, response_);
    if (store_) store();
    return streamed() ? events + response_event(status) : to_text(response_);
  }

  std::string fail(const Problem& problem) override {
    if (!streamed()) return error_response(problem).body;
    return fail_stream(problem.code.empty() ? "server_error" : problem.code, problem.message);
  }

  std::string fail_stream(const std::string& code, const std::string& message) {
    const std::string earlier = take_events();
    response_["status"] = "failed";
    response_["error"] = {{"code", code}, {"message", message}};
    return earlier + response_event("failed");
  }

 private:
  void store() {
    StoredResponse stored{id(), std::move(input_items_), {}, to_text(response_)};
    for (const Json& item : response_["output"])
      stored.output.push_back({item["id"].get<std::string>(), to_text(item)});
    store_->put(std::move(stored));
  }

  // Events are numbered as they are made, so each has a statement of its own.

  std::string open_stream() override {
    const std::string created = response_event("created");
    return created + response_event("in_progress");
  }

  std::string begin_block(std::size_t index, const Block& block) override {
    if (compacts_) return "";
    const Block empty{.kind = block.kind, .name = block.name};
    sent_bytes_ = 0;
    const std::string added = event("output_item.added", {{"output_index", index}, {"item", item(index, empty)}});
    if (block.kind == Block::Kind::kCall) return added;
    return added + part_event(index, block, std::string(names(block).part_event) + ".added", part(index, empty));
  }

  std::string fill_block(std::size_t index, const Block& block, const std::string& delta) override {
    if (compacts_) return "";
    if (block.kind != Block::Kind::kCall) {
      const std::size_t begin = std::exchange(sent_bytes_, sent_bytes_ + delta.size());
      return text_event(index, block, ".delta", {{"delta", delta}}, begin, sent_bytes_);
    }
    if (tool(block).kind != ClientTool::Kind::kFunction) return "";
    return item_event(index, block, "function_call_arguments.delta", {{"delta", delta}});
  }

  std::string end_block(std::size_t index, const Block& block) override {
    std::string events;
    if (compacts_) return events;
    if (block.kind != Block::Kind::kCall) {
      events += text_event(index, block, ".done", {{"text", block.text}}, 0, block.text.size());
      events += part_event(index, block, std::string(names(block).part_event) + ".done", part(index, block));
    } else if (const ClientTool called = tool(block); called.kind == ClientTool::Kind::kFunction) {
      events +=
          item_event(index, block, "function_call_arguments.done", {{"name", called.name}, {"arguments", block.text}});
    } else if (called.kind == ClientTool::Kind::kCustom) {
      const std::string input = custom_input(block.text);
      events += item_event(index, block, "custom_tool_call_input.delta", {{"delta", input}});
      events += item_event(index, block, "custom_tool_call_input.done", {{"input", input}});
    }
    return events + event("output_item.done", {{"output_index", index}, {"item", item(index, block)}});
  }

  std::string event(const std::string& type, Json members) {
    members["sequence_number"] = sequence_++;
    return named_event("response." + type, members);
  }

  std::string response_event(const std::string& type) { return event(type, {{"response", response_}}); }

  std::string item_event(std::size_t index, const Block& block, const std::string& type, Json members) {
    members["item_id"] = item_id(index, block);
    members["output_index"] = index;
    return event(type, std::move(members));
  }

  std::string part_event(std::size_t index, const Block& block, const std::string& type, Json part) {
    return item_event(index, block, type, {{names(block).index, 0}, {"part", std::move(part)}});
  }

  /// For the bytes of the block's text from `begin` to `end`.
  std::string text_event(std::size_t index, const Block& block, const char* step, Json members, std::size_t begin,
                         std::size_t end) {
    members[names(block).index] = 0;
    if (block.kind == Block::Kind::kText) members["logprobs"] = logprobs(index, begin, end);
    return item_event(index, block, std::string(names(block).text_event) + step, std::move(members));
  }

  [[nodiscard]] Json logprobs(std::size_t index, std::size_t begin, std::size_t end) const {
    const bool opens_answer = index == 0 || blocks()[index - 1].kind == Block::Kind::kReasoning;
    return logprobs_ && opens_answer ? logprobs_->between(begin, end) : Json::array();
  }

  [[nodiscard]] const PartNames& names(const Block& block) const {
    if (block.kind == Block::Kind::kText) return kOutputText;
    return summarizes_ ? kSummaryText : kReasoningText;
  }

  [[nodiscard]] ClientTool tool(const Block& call) const {
    const auto found = tools_.find(call.name);
    return found == tools_.end() ? ClientTool{.name = call.name} : found->second;
  }

  [[nodiscard]] std::string item_id(std::size_t index, const Block& block) const {
    if (block.kind == Block::Kind::kCall) return block_id("fc", id(), index);
    return block_id(block.kind == Block::Kind::kText ? "msg" : "rs", id(), index);
  }

  [[nodiscard]] Json part(std::size_t index, const Block& block) const {
    Json part = {{"type", names(block).type}, {"text", block.text}};
    if (block.kind != Block::Kind::kText) return part;
    part["annotations"] = Json::array();
    if (logprobs_) part["logprobs"] = logprobs(index, 0, block.text.size());
    return part;
  }

  [[nodiscard]] Json item(std::size_t index, const Block& block) const {
    Json item = block.kind == Block::Kind::kCall ? call_item(index, block) : text_item(index, block);
    item["id"] = item_id(index, block);
    const bool cut = cause() == StopCause::kLength && index + 1 == blocks().size() && block.kind != Block::Kind::kCall;
    item["status"] = cut ? "incomplete" : "completed";
    if (!block.complete) item["status"] = "in_progress";
    return item;
  }

  [[nodiscard]] Json compaction_item() const {
    std::string content(kReasoningPrefix);
    for (const Block& block : blocks()) {
      if (block.kind == Block::Kind::kText) content += block.text;
    }
    return {{"type", "compaction"}, {"id", block_id("cmp", id(), 0)}, {"encrypted_content", std::move(content)}};
  }

  [[nodiscard]] Json text_item(std::size_t index, const Block& block) const {
    const bool reasons = block.kind == Block::Kind::kReasoning;
    Json item = reasons ? Json{{"type", "reasoning"}, {"summary", Json::array()}}
                        : Json{{"type", "message"}, {"role", "assistant"}};
    item[names(block).list] = block.complete ? Json::array({part(index, block)}) : Json::array();
    if (reasons && includes_encrypted_ && block.complete)
      item["encrypted_content"] = std::string(kReasoningPrefix) + block.text;
    return item;
  }

  [[nodiscard]] Json call_item(std::size_t index, const Block& block) const {
    const ClientTool called = tool(block);
    Json item;
    if (called.kind == ClientTool::Kind::kSearch) {
      item = {{"type", "tool_search_call"}, {"execution", "client"}, {"arguments", parse_object(block.text)}};
    } else if (called.kind == ClientTool::Kind::kCustom) {
      item = {{"type", "custom_tool_call"}, {"name", called.name}, {"input", custom_input(block.text)}};
    } else {
      item = {{"type", "function_call"}, {"name", called.name}, {"arguments", block.text}};
    }
    if (!called.space.empty()) item["namespace"] = called.space;
    item["call_id"] = block_id("call", id(), index);
    return item;
  }

  std::map<std::string, ClientTool> tools_;
  Json response_;
  bool summarizes_;          ///< The reasoning goes where a summary would.
  bool includes_encrypted_;  ///< It also goes into `encrypted_content`.
  bool compacts_;
  std::optional<TextLogprobs> logprobs_;
  std::size_t sent_bytes_ = 0;  ///< Of the open block's text.
  std::shared_ptr<ResponseStore> store_;
  std::vector<StoredItem> input_items_;
  int sequence_ = 0;
};

}  // namespace

void responses(const Exchange& exchange) {
  const Field& body = exchange.body;
  const ServedModel& model = exchange.model;
  const std::shared_ptr<http::Responder>& responder = exchange.responder;
  ResponsesRequest request = read_responses_request(body, model);
  Turn turn = prepare_turn(std::move(request.chat), exchange, {.max_tokens = "max_output_tokens", .stop = "stop"});
  turn.job.request.top_logprobs = body["top_logprobs"].integer(0, kMaxTopLogprobs).value_or(0);
  const auto reply = std::make_shared<ResponsesReply>(body, model, turn, std::move(request));
  try {
    generate(exchange, std::move(turn.job), reply);
  } catch (const engine::Refusal& refusal) {
    if (!reply->streamed() || refusal.reason() != engine::Refusal::Reason::kContextTooLong) throw;
    // Codex compacts its history only if it learns of the overflow inside a stream.
    responder->begin_stream();
    responder->write(reply->fail_stream(kOverflowCode, refusal.what()));
    responder->end_stream();
  }
}

}  // namespace tandem::api
