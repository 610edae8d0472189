// The routes for operators.
#pragma once

#include "common/http/message.hpp"
#include "coordinator/api/json.hpp"
#include "coordinator/api/served_model.hpp"

namespace tandem::api {

http::Response health(const ServedModel& model);
Json status(const ServedModel& model);
/// What clients of llama-server ask it about itself.
Json props(const ServedModel& model);

}  // namespace tandem::api
