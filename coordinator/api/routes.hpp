// The routes of the protocols. They throw BadRequest, NotFound and engine::Refusal.
#pragma once

#include "coordinator/api/exchange.hpp"

namespace tandem::api {

void chat_completions(const Exchange& exchange);
void completions(const Exchange& exchange);
void messages(const Exchange& exchange);
void responses(const Exchange& exchange);

Json count_message_tokens(const Exchange& exchange);
Json count_response_tokens(const Exchange& exchange);
/// Gets or deletes /v1/responses/ID, or lists its /input_items. Returns JSON text.
std::string stored_response(const http::Request& request, const ServedModel& model);

// These have llama.cpp's shapes.
void infill(const Exchange& exchange);
void tokenize(const Exchange& exchange);
Json detokenize(const Exchange& exchange);
Json apply_template(const Exchange& exchange);

}  // namespace tandem::api
