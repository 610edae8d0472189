#pragma once

#include "coordinator/api/json.hpp"
#include "coordinator/api/served_model.hpp"

namespace tandem::api {

/// Renders the messages, tools and thinking switches of a chat completion request. Throws BadRequest.
Prompt read_chat_prompt(const Field& body, const ServedModel& model);

}  // namespace tandem::api
