#include "coordinator/web/panel.hpp"

#include <nlohmann/json.hpp>

#include "common/error.hpp"
#include "common/http/transfer.hpp"
#include "coordinator/web/embedded.hpp"

namespace tandem::web {
namespace {

using Responder = std::shared_ptr<http::Responder>;

/// The relay holds a handler thread meanwhile.
constexpr std::chrono::milliseconds kWorkerPatience{500};
constexpr std::size_t kLongestAgentsBody = 4096;

/// Only the server's own files run or load, and markup enters the page through the sanitizer alone.
constexpr const char* kPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; "
    "trusted-types dompurify";

std::string content_type(std::string_view name) {
  if (name.ends_with(".svg")) return "image/svg+xml";
  if (name.ends_with(".js")) return "text/javascript; charset=utf-8";
  return name.ends_with(".css") ? "text/css; charset=utf-8" : "text/html; charset=utf-8";
}

http::Route file_route(const EmbeddedFile& file) {
  const auto send = [&file](const http::Request&, const Responder& out) {
    out->send({.body = std::string(file.bytes),
               .content_type = content_type(file.name),
               .headers = {{"Cache-Control", "no-cache"},
                           {"Content-Security-Policy", kPolicy},
                           {"Referrer-Policy", "same-origin"},
                           {"X-Content-Type-Options", "nosniff"}}});
  };
  return {"GET", file.name == "index.html" ? "/" : "/panel/" + std::string(file.name), send};
}

http::Response plain(int status, std::string text) {
  return {.status = status, .body = std::move(text), .content_type = "text/plain; version=0.0.4; charset=utf-8"};
}

http::Response relay_metrics(const std::string& path, const std::vector<std::string>& urls) {
  for (std::size_t rank = 0; rank < urls.size(); ++rank) {
    if (path != "/ranks/" + std::to_string(rank) + "/metrics") continue;
    try {
      const http::Answer answer = http::transfer({.url = urls[rank], .direct = true, .timeout = kWorkerPatience});
      return plain(answer.status, answer.body);
    } catch (const Error& error) {
      return plain(502, std::string(error.what()) + "\n");
    }
  }
  return plain(404, "there is no such rank; ask for /ranks/0/metrics\n");
}

http::Response agent_settings(const agents::ServerFacts& server) {
  nlohmann::json list = nlohmann::json::array();
  for (const std::string_view name : agents::kAgents) {
    const agents::Setup setup = agents::setup_for(name, server);
    list.push_back({{"name", name}, {"title", setup.title}, {"script", agents::as_script(setup)}});
  }
  return {.body = nlohmann::json{{"agents", list}}.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace)};
}

}  // namespace

void add_panel(http::Site& site, std::function<std::vector<std::string>()> metrics_urls) {
  for (const EmbeddedFile& file : embedded_files()) site.routes.push_back(file_route(file));
  const auto relay = [urls = std::move(metrics_urls)](const http::Request& request, const Responder& out) {
    out->send(relay_metrics(request.path, urls()));
  };
  site.routes.push_back({.method = "GET", .path = "/ranks/*", .handler = relay, .slow = true});
}

void add_agent_settings(http::Site& site, const agents::ServerFacts& facts) {
  const auto answer = [&facts, refuse = site.error](const http::Request& request, const Responder& out) {
    const nlohmann::json body = request.body.size() <= kLongestAgentsBody
                                    ? nlohmann::json::parse(request.body, nullptr, /*allow_exceptions=*/false)
                                    : nlohmann::json();
    if (!body.contains("url") || !body["url"].is_string()) {
      return out->send(refuse(request.path, 400, R"(send this server's address, as {"url": "http://HOST:PORT"})"));
    }
    agents::ServerFacts server = facts;
    server.url = body["url"].get<std::string>();
    out->send(agent_settings(server));
  };
  site.routes.push_back({"POST", "/agents", answer});
}

}  // namespace tandem::web
