#include "coordinator/api/service.hpp"

#include <spdlog/spdlog.h>
#include <strings.h>

#include <ctime>
#include <utility>

#include "common/limits.hpp"
#include "common/metrics/metrics.hpp"
#include "coordinator/api/errors.hpp"
#include "coordinator/api/routes.hpp"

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
  const std::string scheme = "Bearer ";
  const std::string value = header(request, "authorization");
  return ::strncasecmp(value.c_str(), scheme.c_str(), scheme.size()) == 0 ? value.substr(scheme.size()) : "";
}

http::Response refuse(const Problem& problem) {
  spdlog::warn("Refused a request with {}: {:.300}", problem.status, problem.message);
  return error_response(problem);
}

Problem explain(const engine::Refusal& refusal) {
  using Reason = engine::Refusal::Reason;
  Problem problem{.message = refusal.what()};
  if (refusal.reason() == Reason::kContextTooLong) problem.code = "context_length_exceeded";
  if (refusal.reason() == Reason::kQueueFull) problem.status = 429;
  if (refusal.reason() == Reason::kUnavailable) problem.status = 503;
  return problem;
}

/// Hands the request's body to `answer`, and turns its complaints into responses.
void with_body(const http::Request& request, const Responder& responder,
               const std::function<void(const Field&)>& answer) {
  try {
    const Json body = parse_body(request.body);
    answer(Field(body));
  } catch (const BadRequest& error) {
    responder->send(refuse({.message = error.what(), .field = error.field()}));
  } catch (const engine::Refusal& refusal) {
    responder->send(refuse(explain(refusal)));
  }
}

http::Response json_response(const Json& body) { return {.body = to_text(body)}; }

http::Response health(const ServedModel& model) {
  if (!model.engine.accepting()) return error_response({.status = 503, .message = "the server is stopping"});
  return json_response({{"status", "ok"}});
}

/// Clients look for the window under different names.
Json model_card(const ServedModel& model, std::int64_t created) {
  const int window = model.cluster.memory.max_context;
  return {{"id", model.id},          {"object", "model"},        {"created", created},         {"owned_by", "tandem"},
          {"max_model_len", window}, {"context_length", window}, {"meta", {{"n_ctx", window}}}};
}

Json memory_plan(const cluster::MemoryPlan& plan) {
  Json ranks = Json::array();
  for (const cluster::RankMemory& rank : plan.ranks) {
    ranks.push_back({{"device", rank.device_name},
                     {"free_bytes", rank.free},
                     {"weight_bytes", rank.weights},
                     {"scratch_bytes", rank.scratch},
                     {"slot_bytes", rank.slots},
                     {"kv_bytes", rank.kv},
                     {"used_bytes", rank.used}});
  }
  return {{"max_context", plan.max_context},
          {"kv_capacity", plan.pages * kPageTokens},
          {"max_concurrency", plan.slots},
          {"prefill_chunk", plan.prefill_chunk},
          {"ranks", std::move(ranks)}};
}

Json status(const ServedModel& model) {
  Json workers = Json::array();
  for (const cluster::WorkerStatus& worker : model.cluster.workers) {
    workers.push_back({{"rank", worker.rank}, {"pid", worker.pid}, {"metrics_url", worker.metrics_url}});
  }
  return {{"model", model.id},
          {"chat_template", model.chat_template.name()},
          {"memory", memory_plan(model.cluster.memory)},
          {"collective", model.cluster.collective},
          {"kernels", model.cluster.kernels},
          {"workers", std::move(workers)}};
}

}  // namespace

Service::Service(std::string api_key) : api_key_(std::move(api_key)), started_(std::time(nullptr)) {}

void Service::open(ServedModel model) { model_ = &storage_.emplace(std::move(model)); }

http::Site Service::site() const {
  const auto get = [](const char* path, const std::function<http::Response()>& page) {
    return http::Route{"GET", path, [page](const http::Request&, const Responder& out) { out->send(page()); }};
  };
  const auto generator = [this](const char* path, decltype(&completions) route) {
    return http::Route{"POST", path, [this, route](const http::Request& request, const Responder& out) {
                         with_body(request, out, [&](const Field& body) { route(body, *model_, out); });
                       }};
  };
  const auto converter = [this](const char* path, decltype(&tokenize) route) {
    return http::Route{"POST", path, [this, route](const http::Request& request, const Responder& out) {
                         with_body(request, out, [&](const Field& body) {
                           out->send(json_response(route(body, *model_)));
                           spdlog::info("{}: answered a body of {} bytes", request.path, request.body.size());
                         });
                       }};
  };
  const auto card = [this] { return model_card(*model_, started_); };
  return {
      .routes = {get("/health", [this] { return health(*model_); }),
                 get("/status", [this] { return json_response(status(*model_)); }), get("/metrics", metrics::scrape),
                 get("/v1/models",
                     [card] { return json_response({{"object", "list"}, {"data", Json::array({card()})}}); }),
                 get("/v1/models/*", [card] { return json_response(card()); }),
                 generator("/v1/chat/completions", chat_completions), generator("/v1/completions", completions),
                 converter("/tokenize", tokenize), converter("/detokenize", detokenize),
                 converter("/apply-template", apply_template)},
      .gate = [this](const http::Request& request) { return gate(request); },
      .error = [](int status, const std::string& message) { return refuse({.status = status, .message = message}); }};
}

std::optional<http::Response> Service::gate(const http::Request& request) const {
  if (request.path != "/health" && !authorized(request)) {
    return refuse({.status = 401,
                   .message = "the API key is missing or wrong; send it as \"Authorization: Bearer KEY\" or x-api-key",
                   .code = "invalid_api_key"});
  }
  if (request.path != "/metrics" && model_ == nullptr) {
    return error_response({.status = 503, .message = "the model is still loading"});
  }
  return std::nullopt;
}

bool Service::authorized(const http::Request& request) const {
  return api_key_.empty() || equal_in_constant_time(bearer_token(request), api_key_) ||
         equal_in_constant_time(header(request, "x-api-key"), api_key_);
}

}  // namespace tandem::api
