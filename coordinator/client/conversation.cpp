#include "coordinator/client/conversation.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <thread>

#include "common/error.hpp"
#include "common/http/transfer.hpp"

namespace tandem::client {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::chrono::seconds kProbePatience{5};
constexpr std::chrono::milliseconds kLoadingPoll{250};

/// What `pointer` names in `json`, or null.
const Json& member(const Json& json, const char* pointer) {
  static const Json absent;
  const Json::json_pointer path(pointer);
  return json.contains(path) ? json.at(path) : absent;
}

std::string text_at(const Json& json, const char* pointer) {
  const Json& value = member(json, pointer);
  return value.is_string() ? value.get<std::string>() : "";
}

Json parse(std::string_view text) { return Json::parse(text, nullptr, /*allow_exceptions=*/false); }

http::Answer send(const http::Transfer& request) {
  try {
    return http::transfer(request);
  } catch (const http::TransferError& error) {
    throw Error(request.url + ": " + error.what());
  }
}

[[noreturn]] void throw_refusal(const Server& server, const http::Answer& answer) {
  if (answer.status == 401) throw Error(server.url + " needs its API key; give --api-key or set TANDEM_API_KEY");
  const std::string message = text_at(parse(answer.body), "/error/message");
  throw Error(message.empty() ? fmt::format("{} answered with status {}", server.url, answer.status) : message);
}

std::string describe(const Json& timings) {
  if (!timings.is_object()) return "";
  const auto number = [&timings](const char* name) { return timings.value(name, 0.0); };
  std::string line =
      fmt::format("{:.0f} tokens at {:.1f} tok/s", number("predicted_n"), number("predicted_per_second"));
  if (number("draft_n") > 0) {
    line += fmt::format(", {:.0f}% of drafts accepted", 100 * number("draft_n_accepted") / number("draft_n"));
  }
  return line + fmt::format("; prompt of {:.0f} tokens, {:.0f} cached, in {:.0f} ms",
                            number("prompt_n") + number("cache_n"), number("cache_n"), number("prompt_ms"));
}

/// Puts a stream's chunks together.
struct Assembler {
  void take(std::string_view bytes) {
    unfinished += bytes;
    for (std::size_t end = 0; (end = unfinished.find('\n')) != std::string::npos; unfinished.erase(0, end + 1)) {
      constexpr std::string_view kPrefix = "data: ";
      const std::string_view line(unfinished.data(), end);
      if (line.starts_with(kPrefix)) take_chunk(parse(line.substr(kPrefix.size())));
    }
  }

  void take_chunk(const Json& chunk) {
    if (chunk.contains("error")) throw Error(text_at(chunk, "/error/message"));
    const auto pass_on = [&chunk](const char* pointer, std::string& whole, const auto& sink) {
      const std::string piece = text_at(chunk, pointer);
      whole += piece;
      if (!piece.empty()) sink(piece);
    };
    pass_on("/choices/0/delta/reasoning_content", reasoning, listener.reasoning);
    pass_on("/choices/0/delta/content", text, listener.text);
    for (const Json& piece : member(chunk, "/choices/0/delta/tool_calls")) {
      if (piece.contains("id")) calls.push_back({{"name", text_at(piece, "/function/name")}, {"arguments", ""}});
      if (!calls.empty()) calls.back()["arguments"].get_ref<std::string&>() += text_at(piece, "/function/arguments");
    }
    reply.finish_reason += text_at(chunk, "/choices/0/finish_reason");
    if (chunk.contains("timings")) reply.statistics = describe(chunk.at("timings"));
    if (chunk.contains("kvmem")) reply.statistics += "; saw part of the context (--kvmem)";
  }

  const Listener& listener;
  std::string unfinished{};
  std::string reasoning{};
  std::string text{};
  Json calls = Json::array();
  Reply reply{};
};

}  // namespace

bool is_running(const Server& server) {
  try {
    const http::Answer answer = send({.url = server.url + "/health", .timeout = kProbePatience});
    const Json body = parse(answer.body);
    return answer.status == 503 ? body.contains("error") : text_at(body, "/status") == "ok";
  } catch (const Error&) {
    return false;
  }
}

std::optional<std::string> await_model(const Server& server, const std::function<bool()>& cancelled) {
  while (!cancelled()) {
    const http::Answer answer =
        send({.url = server.url + "/v1/models", .token = server.api_key, .cancelled = cancelled});
    if (answer.status == 200) return text_at(parse(answer.body), "/data/0/id");
    if (answer.status != 503 && answer.status != 0) throw_refusal(server, answer);
    std::this_thread::sleep_for(kLoadingPoll);
  }
  return std::nullopt;
}

agents::ServerFacts ask_for_facts(const Server& server) {
  const http::Answer answer = send({.url = server.url + "/status", .token = server.api_key, .timeout = kProbePatience});
  if (answer.status != 200) throw_refusal(server, answer);
  const Json status = parse(answer.body);
  const Json& window = member(status, "/memory/max_context");
  if (!window.is_number_integer()) throw Error(server.url + " does not state its context as Tandem does; check --url");
  return {server.url, text_at(status, "/model"), window, member(status, "/vision") == true,
          text_at(status, "/default_reasoning_effort")};
}

struct Conversation::Request {
  Json body = {{"messages", Json::array()}};

  Json& messages() { return body["messages"]; }
  bool ends_with(std::string_view role) { return !messages().empty() && text_at(messages().back(), "/role") == role; }
  void drop_last() { messages().erase(messages().size() - 1); }
};

Conversation::Conversation() : request_(std::make_unique<Request>()) {}
Conversation::~Conversation() = default;

void Conversation::load(const std::string& json, const std::string& origin) {
  Json loaded;
  try {
    loaded = Json::parse(json);
  } catch (const Json::exception& error) {
    throw Error(origin + " is not JSON: " + error.what());
  }
  if (loaded.is_array()) loaded = {{"messages", std::move(loaded)}};
  if (!member(loaded, "/messages").is_array()) {
    throw Error(origin + R"( must hold a list of messages, such as [{"role": "user", "content": "Hello"}])");
  }
  const Json& choices = member(loaded, "/n");
  if (!choices.is_null() && choices != 1) throw Error(origin + R"( asks for several choices; leave out "n")");
  for (Json& message : loaded["messages"]) request_->messages().push_back(std::move(message));
  loaded.erase("messages");
  request_->body.update(loaded);
}

void Conversation::set(const std::string& field, const std::string& json) { request_->body[field] = Json::parse(json); }

void Conversation::add(const std::string& role, const std::string& text) {
  request_->messages().push_back({{"role", role}, {"content", text}});
}

void Conversation::clear() {
  while (!request_->messages().empty() && !request_->ends_with("system")) request_->drop_last();
}

void Conversation::forget_question() {
  if (request_->ends_with("user")) request_->drop_last();
}

bool Conversation::forget_reply() {
  if (request_->ends_with("assistant")) request_->drop_last();
  return request_->ends_with("user");
}

Reply Conversation::ask(const Server& server, const Listener& listener) {
  request_->body["stream"] = true;
  Assembler assembler{listener};
  const http::Answer answer =
      send({.url = server.url + "/v1/chat/completions",
            .token = server.api_key,
            .json = request_->body.dump(-1, ' ', false, Json::error_handler_t::replace),
            .sink = [&](std::uint64_t /*offset*/, std::string_view bytes) { assembler.take(bytes); },
            .cancelled = listener.cancelled});
  if (answer.status != 200 && answer.status != 0) throw_refusal(server, answer);
  if (answer.status == 200 && assembler.reply.finish_reason.empty()) throw Error("the reply broke off");
  if (!assembler.text.empty()) {
    // With its reasoning, the turn can come from the server's prefix cache.
    add("assistant", assembler.text);
    if (!assembler.reasoning.empty()) request_->messages().back()["reasoning_content"] = assembler.reasoning;
  }
  if (!assembler.calls.empty()) assembler.reply.tool_calls = assembler.calls.dump();
  return assembler.reply;
}

}  // namespace tandem::client
