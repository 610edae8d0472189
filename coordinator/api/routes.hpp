// The routes of the protocols. They throw BadRequest, NotFound and engine::Refusal.
#pragma once

#include <memory>

#include "common/http/message.hpp"
#include "coordinator/api/json.hpp"
#include "coordinator/api/served_model.hpp"

namespace tandem::api {

void chat_completions(const Field& body, const ServedModel& model, const std::shared_ptr<http::Responder>& responder);
void completions(const Field& body, const ServedModel& model, const std::shared_ptr<http::Responder>& responder);
void messages(const Field& body, const ServedModel& model, const std::shared_ptr<http::Responder>& responder);
void responses(const Field& body, const ServedModel& model, const std::shared_ptr<http::Responder>& responder);

Json count_message_tokens(const Field& body, const ServedModel& model);
Json count_response_tokens(const Field& body, const ServedModel& model);
/// Gets or deletes /v1/responses/ID, or lists its /input_items. Returns JSON text.
std::string stored_response(const http::Request& request, const ServedModel& model);

// These have llama.cpp's shapes.
Json tokenize(const Field& body, const ServedModel& model);
Json detokenize(const Field& body, const ServedModel& model);
Json apply_template(const Field& body, const ServedModel& model);

}  // namespace tandem::api
