// Lets the card decide among the kernels' launch configurations and routes. The coordinator times whole steps and
// tells every rank the one choice, since the choices round differently.
#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "coordinator/cluster/cluster.hpp"
#include "coordinator/cluster/start_cache.hpp"

namespace tandem::cluster {

using ReadClock = std::function<std::chrono::steady_clock::time_point()>;

/// `kernels` is as in proto::Ready. Flags that promise not to change the output stay out of the key.
StartKey launch_key(const ClusterOptions& options, const std::string& kernels);

/// Each choice is the cached one, or else is timed and cached. It goes into `choice`, and the ranks are left with it.
/// Timing uses the first slots and pages, so it must come before any request.
class Tuner {
 public:
  Tuner(Cluster& cluster, const proto::Measure& model, proto::Configure& choice,
        ReadClock now = std::chrono::steady_clock::now)
      : cluster_(cluster), model_(model), choice_(choice), now_(std::move(now)) {}

  /// Times rounds of one stream, short and long, and of as many as the server runs. The first name is the default.
  void choose_launch(const std::vector<std::string>& names, const StartCache& cache);
  /// Times prefills deep in a prompt, with the route and without it. Returns whether it is avoided for being slower.
  bool avoid_if_slower(const std::string& route, const StartCache& cache);

 private:
  using Milliseconds = std::chrono::duration<double, std::milli>;

  int read_long_prompt(int most_pages);
  [[nodiscard]] std::vector<proto::Round> open_streams();
  double time_round(const proto::Round& round, Milliseconds allowance);
  int find_fastest_launch(const std::vector<std::string>& names);
  /// Nothing if the context is too short for the route to matter.
  std::optional<bool> is_slower(const std::string& route);
  double time_prefill(int position, int rows);

  Cluster& cluster_;
  const proto::Measure& model_;
  proto::Configure& choice_;
  ReadClock now_;
};

}  // namespace tandem::cluster
