#include "coordinator/api/errors.hpp"

#include "coordinator/api/json.hpp"

namespace tandem::api {
namespace {

const char* error_type(int status) {
  if (status == 401) return "authentication_error";
  if (status == 429) return "rate_limit_error";
  return status >= 500 ? "server_error" : "invalid_request_error";
}

Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

}  // namespace

http::Response error_response(const Problem& problem) {
  const Json error = {{"message", problem.message},
                      {"type", error_type(problem.status)},
                      {"param", or_null(problem.field)},
                      {"code", or_null(problem.code)}};
  http::Response response{.status = problem.status, .body = to_text({{"error", error}})};
  if (problem.status == 401) response.headers["WWW-Authenticate"] = "Bearer";
  if (problem.status == 429 || problem.status == 503) response.headers["Retry-After"] = "1";
  return response;
}

}  // namespace tandem::api
