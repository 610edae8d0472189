#pragma once

#include <memory>
#include <stop_token>

#include "common/http/message.hpp"
#include "coordinator/api/json.hpp"
#include "coordinator/api/served_model.hpp"

namespace tandem::api {

/// A POST whose body has been parsed, and the way back to its client. Only the responder outlives the handler.
struct Exchange {
  Field body;
  const ServedModel& model;
  std::shared_ptr<http::Responder> responder;
  std::stop_token cancelled;  ///< The client has left. Slow work should then end, with any exception.
};

}  // namespace tandem::api
