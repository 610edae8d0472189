// What the engine is doing, for /health and /status.
#pragma once

#include <vector>

#include "coordinator/cluster/cluster.hpp"
#include "coordinator/engine/request.hpp"

namespace tandem::engine {

struct Activity {
  bool recovering = false;  ///< The workers are being restarted.
  std::vector<cluster::WorkerStatus> workers;
  std::vector<RequestProgress> requests;
};

}  // namespace tandem::engine
