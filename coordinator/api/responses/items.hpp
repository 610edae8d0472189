// The tools and input items of OpenAI's Responses, as a chat.
#pragma once

#include "coordinator/api/responses/request.hpp"

namespace tandem::api {

/// Reads the request's `tools`.
void add_request_tools(const Field& tools, ResponsesRequest& request);

void add_item(const Field& item, bool last, ResponsesRequest& request);

}  // namespace tandem::api
