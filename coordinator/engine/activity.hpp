// What the engine is doing, for /health and /status.
#pragma once

#include <cstdint>
#include <vector>

#include "coordinator/cluster/cluster.hpp"
#include "coordinator/engine/request.hpp"

namespace tandem::engine {

struct RequestProgress {
  enum class Phase : std::uint8_t { kQueued, kReading, kWriting, kSwapped };

  RequestId id = 0;
  Phase phase = Phase::kQueued;
  int prompt_tokens = 0;
  int prompt_tokens_done = 0;  ///< Cached or read.
  int cached_tokens = 0;
  int completion_tokens = 0;
};

struct Activity {
  bool recovering = false;  ///< The workers are being restarted.
  std::vector<cluster::WorkerStatus> workers;
  std::vector<RequestProgress> requests;
};

}  // namespace tandem::engine
