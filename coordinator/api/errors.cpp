#include "coordinator/api/errors.hpp"

#include "coordinator/api/json.hpp"

namespace tandem::api {
namespace {

const char* openai_type(int status) {
  if (status == 401) return "authentication_error";
  if (status == 429) return "rate_limit_error";
  return status >= 500 ? "server_error" : "invalid_request_error";
}

const char* anthropic_type(int status) {
  if (status == 403) return "permission_error";
  if (status == 404) return "not_found_error";
  if (status == 413) return "request_too_large";
  if (status == 503) return "overloaded_error";
  return status >= 500 ? "api_error" : openai_type(status);
}

Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json error_body(const Problem& problem, Dialect dialect) {
  if (dialect == Dialect::kAnthropic) {
    return {{"type", "error"}, {"error", {{"type", anthropic_type(problem.status)}, {"message", problem.message}}}};
  }
  return {{"error",
           {{"message", problem.message},
            {"type", openai_type(problem.status)},
            {"param", or_null(problem.field)},
            {"code", or_null(problem.code)}}}};
}

}  // namespace

http::Response error_response(const Problem& problem, Dialect dialect) {
  http::Response response{.status = problem.status, .body = to_text(error_body(problem, dialect))};
  if (problem.status == 401) response.headers["WWW-Authenticate"] = "Bearer";
  if (problem.status == 429 || problem.status == 503) response.headers["Retry-After"] = "1";
  return response;
}

}  // namespace tandem::api
