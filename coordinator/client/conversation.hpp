// A chat with a server, over Chat Completions.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "coordinator/agents/setup.hpp"

namespace tandem::client {

struct Server {
  std::string url;  ///< Without /v1.
  std::string api_key;
};

/// Whether something at that address answers /health as Tandem does, be it ready or loading.
bool is_running(const Server& server);

/// Waits while the server loads, and returns its model's name, or nothing if `cancelled`. Throws Error.
std::optional<std::string> await_model(const Server& server, const std::function<bool()>& cancelled);

/// The server must have loaded its model. Throws Error.
agents::ServerFacts ask_for_facts(const Server& server);

struct Listener {
  std::function<void(std::string_view)> reasoning;
  std::function<void(std::string_view)> text;
  std::function<bool()> cancelled;
};

struct Reply {
  std::string finish_reason;  ///< Empty if it was cancelled.
  std::string statistics;     ///< One line for a person.
  std::string tool_calls;     ///< A JSON array, or empty.
};

class Conversation {
 public:
  Conversation();
  ~Conversation();

  /// Takes a JSON array of messages, or a whole request. Throws Error, naming `origin`, for anything else.
  void load(const std::string& json, const std::string& origin);
  /// Sets a field of the request to the value that `json` spells.
  void set(const std::string& field, const std::string& json);
  void add(const std::string& role, const std::string& text);

  /// These three leave the system messages in place. `forget_reply` says whether a question is left to answer.
  void clear();
  void forget_question();
  bool forget_reply();

  /// Streams a reply, and adds what came of it to the messages. Throws Error.
  Reply ask(const Server& server, const Listener& listener);

 private:
  struct Request;
  std::unique_ptr<Request> request_;
};

}  // namespace tandem::client
