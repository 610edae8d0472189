#include "common/metrics/metrics.hpp"

#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include "common/http/web_pages.hpp"

namespace tandem::metrics {
namespace {

prometheus::Registry& registry() {
  static prometheus::Registry instance;
  return instance;
}

}  // namespace

prometheus::Counter& counter(const std::string& name, const std::string& help, const prometheus::Labels& labels) {
  return prometheus::BuildCounter().Name(name).Help(help).Register(registry()).Add(labels);
}

prometheus::Gauge& gauge(const std::string& name, const std::string& help, const prometheus::Labels& labels) {
  return prometheus::BuildGauge().Name(name).Help(help).Register(registry()).Add(labels);
}

prometheus::Histogram& histogram(const std::string& name, const std::string& help, const std::vector<double>& bounds,
                                 const prometheus::Labels& labels) {
  return prometheus::BuildHistogram().Name(name).Help(help).Register(registry()).Add(labels, bounds);
}

http::Response scrape() {
  return {.body = prometheus::TextSerializer().Serialize(registry().Collect()),
          .content_type = "text/plain; version=0.0.4; charset=utf-8"};
}

std::unique_ptr<http::Server> serve(const std::string& host, int port, std::function<void()> refresh) {
  auto server = std::make_unique<http::Server>(host, port, http::Limits{.body_bytes = 0, .connections = 32});
  const auto answer = [refresh = std::move(refresh)](const http::Request& request, const auto& responder) {
    if (http::is_from_foreign_page(request)) {
      return responder->send({403, "a web page may read this only under an IP address or localhost\n", "text/plain"});
    }
    if (refresh) refresh();
    responder->send(scrape());
  };
  server->start({.routes = {{"GET", "/metrics", answer}}});
  return server;
}

}  // namespace tandem::metrics
