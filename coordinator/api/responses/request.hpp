// Reading a request of OpenAI's Responses.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/api/chat/chat.hpp"

namespace tandem::api {

/// `encrypted_content` is this and the reasoning or summary in the clear, which lets a client replay it without the
/// store.
inline constexpr std::string_view kReasoningPrefix = "tandem:";

/// The model knows only functions with flat names. This is what the client called one.
struct ClientTool {
  enum class Kind : std::uint8_t { kFunction, kCustom, kSearch };

  Kind kind = Kind::kFunction;
  std::string name;
  std::string space{};
};

struct ResponsesRequest {
  Chat chat;
  std::map<std::string, ClientTool> tools{};  ///< By the name that the model sees.
  std::vector<StoredItem> items{};            ///< The stored history, then the request's input.
  bool compacts = false;                      ///< The reply is a summary that takes the conversation's place.
};

/// Throws BadRequest and NotFound.
ResponsesRequest read_responses_request(const Field& body, const ServedModel& model);

}  // namespace tandem::api
