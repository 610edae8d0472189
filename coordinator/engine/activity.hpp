// What the engine is doing, for /health and /status.
#pragma once

#include <string>
#include <vector>

#include "coordinator/cluster/cluster.hpp"
#include "coordinator/engine/request.hpp"

namespace tandem::engine {

struct Activity {
  bool recovering = false;  ///< The workers are being restarted.
  bool asleep = false;      ///< There are no workers until a request has woken them.
  bool stuck = false;       ///< The engine's thread or a step takes far longer than it should.
  std::vector<cluster::WorkerStatus> workers;
  std::vector<RequestProgress> requests;
  std::string collective{};  ///< A restart may change it.
};

}  // namespace tandem::engine
