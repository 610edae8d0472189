// The coordinator's HTTP interface.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/http/server.hpp"
#include "coordinator/api/served_model.hpp"

namespace tandem::api {

/// Must outlive the server that it gives its site to.
class Service {
 public:
  /// An empty key lets everyone in but web pages of other origins. `cors` lets those in too.
  explicit Service(std::string api_key, bool cors = false);

  [[nodiscard]] http::Site site() const;

  /// Until this is called, once and from any thread, every route but /metrics answers 503.
  void open(ServedModel model);

  /// By rank. Call it only for a request that has passed the site's gate.
  [[nodiscard]] std::vector<std::string> worker_metrics_urls() const;

 private:
  [[nodiscard]] std::optional<http::Response> gate(const http::Request& request) const;
  [[nodiscard]] bool authorized(const http::Request& request) const;

  std::string api_key_;
  bool cors_;
  std::int64_t started_;  ///< Unix time.
  std::optional<ServedModel> storage_;
  std::atomic<const ServedModel*> model_ = nullptr;  ///< Publishes `storage_` to the server's threads.
};

}  // namespace tandem::api
