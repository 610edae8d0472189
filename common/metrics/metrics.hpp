// The process's Prometheus metrics. Asking for a name again gives the same metric; keep the reference on hot paths.
#pragma once

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/labels.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "common/http/server.hpp"

namespace tandem::metrics {

prometheus::Counter& counter(const std::string& name, const std::string& help, const prometheus::Labels& labels = {});
prometheus::Gauge& gauge(const std::string& name, const std::string& help, const prometheus::Labels& labels = {});
prometheus::Histogram& histogram(const std::string& name, const std::string& help, const std::vector<double>& bounds,
                                 const prometheus::Labels& labels = {});

/// Every metric, in Prometheus's text format.
http::Response scrape();

/// Answers GET /metrics in the background for as long as the result lives. Port 0 takes any free one; the metrics
/// are at `url() + "/metrics"`. Throws Error if the port is taken. `refresh` runs before each answer, and must
/// be quick.
std::unique_ptr<http::Server> serve(const std::string& host, int port, std::function<void()> refresh = nullptr);

}  // namespace tandem::metrics
