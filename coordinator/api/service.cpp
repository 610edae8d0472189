#include "coordinator/api/service.hpp"

#include <spdlog/spdlog.h>

#include <ctime>
#include <utility>

#include "common/ascii.hpp"
#include "common/http/web_pages.hpp"
#include "common/metrics/metrics.hpp"
#include "coordinator/api/errors.hpp"
#include "coordinator/api/paths.hpp"
#include "coordinator/api/routes.hpp"
#include "coordinator/api/status_routes.hpp"

namespace tandem::api {
namespace {

using Responder = std::shared_ptr<http::Responder>;

/// The time it takes depends only on the length of `offered`. `secret` is not empty.
bool equal_in_constant_time(std::string_view offered, std::string_view secret) {
  volatile std::size_t difference = offered.size() ^ secret.size();
  for (std::size_t i = 0; i < offered.size(); ++i) {
    difference = difference | static_cast<unsigned char>(offered[i] ^ secret[i % secret.size()]);
  }
  return difference == 0;
}

std::string header(const http::Request& request, std::string_view name) {
  const auto found = request.headers.find(name);
  return found == request.headers.end() ? "" : found->second;
}

std::string bearer_token(const http::Request& request) {
  const std::string scheme = "bearer ";
  const std::string value = header(request, "authorization");
  return to_lower(value).starts_with(scheme) ? value.substr(scheme.size()) : "";
}

/// They hold nothing about this server, and a browser must have them before it can ask for the key.
bool is_panel_file(const http::Request& request) {
  return request.method == "GET" && (request.path == "/" || request.path.starts_with("/panel/"));
}

/// Claude Code asks for it at its start, without the key.
constexpr const char* kHelloPath = "/api/hello";

/// Lets a page read the answers: any with --cors, and otherwise those of desktop apps.
http::Headers sharing_headers(const http::Request& request, bool cors) {
  if (cors) return {{"Access-Control-Allow-Origin", "*"}};
  if (!http::is_from_desktop_app(request)) return {};
  return {{"Access-Control-Allow-Origin", header(request, "origin")}, {"Vary", "Origin"}};
}

http::Response preflight(const http::Request& request) {
  return {.body = "",
          .content_type = "text/plain",
          .headers = {{"Access-Control-Allow-Methods", "GET, POST, DELETE"},
                      {"Access-Control-Allow-Headers", header(request, "access-control-request-headers")},
                      {"Access-Control-Max-Age", "3600"}}};
}

Dialect dialect_of(const std::string& path) {
  return path.starts_with("/v1/messages") ? Dialect::kAnthropic : Dialect::kOpenAi;
}

http::Response refuse(const std::string& path, const Problem& problem) {
  spdlog::warn("Refused a request with {}: {:.300}", problem.status, problem.message);
  return error_response(problem, dialect_of(path));
}

Problem explain(const engine::Refusal& refusal) {
  using Reason = engine::Refusal::Reason;
  Problem problem{.message = refusal.what()};
  if (refusal.reason() == Reason::kContextTooLong) problem.code = kOverflowCode;
  if (refusal.reason() == Reason::kQueueFull) problem.status = 429;
  if (refusal.reason() == Reason::kUnavailable) problem.status = 503;
  return problem;
}

/// Runs `answer`, and turns its complaints into responses.
void guarded(const http::Request& request, const Responder& responder, const std::function<void()>& answer) {
  try {
    answer();
  } catch (const BadRequest& error) {
    responder->send(refuse(request.path, {.message = error.what(), .field = error.field()}));
  } catch (const NotFound& error) {
    responder->send(refuse(request.path, {.status = 404, .message = error.what()}));
  } catch (const engine::Refusal& refusal) {
    responder->send(refuse(request.path, explain(refusal)));
  }
}

void with_body(const http::Request& request, const Responder& responder,
               const std::function<void(const Field&)>& answer) {
  guarded(request, responder, [&] {
    Body body(request.body);
    answer(body.root());
  });
}

http::Response json_response(const Json& body) { return {.body = to_text(body)}; }

/// Clients look for the window under different names.
Json model_card(const ServedModel& model, std::int64_t created) {
  const int window = model.cluster.memory.max_context;
  Json inputs = model.media ? Json::array({"text", "image", "video"}) : Json::array({"text"});
  return {{"id", model.id},
          {"object", "model"},
          {"created", created},
          {"owned_by", "tandem"},
          {"max_model_len", window},
          {"context_length", window},
          {"max_output_tokens", window},
          {"meta", {{"n_ctx", window}}},
          {"architecture", {{"input_modalities", std::move(inputs)}}}};
}

}  // namespace

Service::Service(std::string api_key, bool cors)
    : api_key_(std::move(api_key)), cors_(cors), started_(std::time(nullptr)) {}

void Service::open(ServedModel model) { model_ = &storage_.emplace(std::move(model)); }

std::vector<std::string> Service::worker_metrics_urls() const {
  std::vector<std::string> urls;
  for (const cluster::WorkerStatus& worker : model_.load()->engine.activity().workers)
    urls.push_back(worker.metrics_url);
  return urls;
}

http::Site Service::site() const {
  const auto get = [](const char* path, const std::function<http::Response()>& page) {
    return http::Route{"GET", path, [page](const http::Request&, const Responder& out) { out->send(page()); }};
  };
  const auto generator = [this](const char* path, decltype(&completions) route) {
    return http::Route{"POST", path, [this, route](const http::Request& request, const Responder& out) {
                         with_body(request, out,
                                   [&](const Field& body) { route({body, *model_, out, request.cancelled}); });
                       }};
  };
  const auto converter = [this](const char* path, decltype(&detokenize) route) {
    return http::Route{"POST", path, [this, route](const http::Request& request, const Responder& out) {
                         with_body(request, out, [&](const Field& body) {
                           out->send(json_response(route({body, *model_, out, request.cancelled})));
                           spdlog::info("{}: answered a body of {} bytes", request.path, request.body.size());
                         });
                       }};
  };
  const auto stored = [this](const char* method) {
    return http::Route{method, "/v1/responses/*",
                       [this](const http::Request& request, const Responder& out) {
                         guarded(request, out, [&] { out->send({.body = stored_response(request, *model_)}); });
                       },
                       /*slow=*/true};
  };
  const auto card = [this] { return model_card(*model_, started_); };
  // Codex decodes `models`, a catalog in a form of its own, and does without entries.
  const auto models = [card] {
    return json_response({{"object", "list"}, {"data", Json::array({card()})}, {"models", Json::array()}});
  };
  return {
      .routes = {get("/health", [this] { return health(*model_); }),
                 get("/status", [this] { return json_response(status(*model_)); }), get("/metrics", metrics::scrape),
                 get("/props", [this] { return json_response(props(*model_)); }),
                 get(kHelloPath, [] { return json_response({{"message", "hello"}}); }), get("/v1/models", models),
                 get("/v1/models/*", [card] { return json_response(card()); }),
                 generator("/v1/chat/completions", chat_completions), generator("/v1/completions", completions),
                 generator("/v1/messages", messages), converter("/v1/messages/count_tokens", count_message_tokens),
                 generator("/v1/responses", responses), converter("/v1/responses/input_tokens", count_response_tokens),
                 stored("GET"), stored("DELETE"), generator("/infill", infill), generator("/tokenize", tokenize),
                 converter("/detokenize", detokenize), converter("/apply-template", apply_template)},
      .gate = [this](const http::Request& request) { return gate(request); },
      .error = [](const std::string& path, int status,
                  const std::string& message) { return refuse(path, {.status = status, .message = message}); },
      .headers = [this](const http::Request& request) { return sharing_headers(request, cors_); },
      .mend_path = mend_path};
}

std::optional<http::Response> Service::gate(const http::Request& request) const {
  if (request.method == "OPTIONS" && (cors_ || http::is_from_desktop_app(request))) return preflight(request);
  if (is_panel_file(request)) return std::nullopt;
  if (!cors_ && api_key_.empty() && http::is_from_foreign_page(request)) {
    return refuse(request.path, {.status = 403,
                                 .message = "web pages may use this server only under its IP address or localhost, "
                                            "unless it runs with --api-key or --cors"});
  }
  if (to_lower(header(request, "upgrade")) == "websocket") {
    // Codex falls back to HTTP at once on this status, and retries on any other.
    return error_response({.status = 426, .message = "WebSockets are not supported; send a POST with \"stream\": true"},
                          dialect_of(request.path));
  }
  if (request.path != "/health" && request.path != kHelloPath && !authorized(request)) {
    return refuse(request.path,
                  {.status = 401,
                   .message = "the API key is missing or wrong; send it as \"Authorization: Bearer KEY\" or x-api-key",
                   .code = "invalid_api_key"});
  }
  if (request.path != "/metrics" && model_ == nullptr) {
    return error_response({.status = 503, .message = "the model is still loading"}, dialect_of(request.path));
  }
  return std::nullopt;
}

bool Service::authorized(const http::Request& request) const {
  return api_key_.empty() || equal_in_constant_time(bearer_token(request), api_key_) ||
         equal_in_constant_time(header(request, "x-api-key"), api_key_);
}

}  // namespace tandem::api
