// The routes that take a JSON body. They throw BadRequest and engine::Refusal.
#pragma once

#include <memory>

#include "common/http/message.hpp"
#include "coordinator/api/json.hpp"
#include "coordinator/api/served_model.hpp"

namespace tandem::api {

void chat_completions(const Field& body, const ServedModel& model, const std::shared_ptr<http::Responder>& responder);
void completions(const Field& body, const ServedModel& model, const std::shared_ptr<http::Responder>& responder);

// These have llama.cpp's shapes.
Json tokenize(const Field& body, const ServedModel& model);
Json detokenize(const Field& body, const ServedModel& model);
Json apply_template(const Field& body, const ServedModel& model);

}  // namespace tandem::api
