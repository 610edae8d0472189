#pragma once

#include "coordinator/api/chat/chat.hpp"

namespace tandem::api {

/// Reads a request of Anthropic's Messages. Throws BadRequest.
Chat read_messages_request(const Field& body, const ServedModel& model);

}  // namespace tandem::api
