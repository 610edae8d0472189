// Times prefill and decode through the engine that serves requests, so that its scheduling counts too.
#pragma once

#include <functional>
#include <vector>

#include "common/sampling.hpp"
#include "coordinator/plan/memory_plan.hpp"

namespace tandem::engine {
class Engine;
}

namespace tandem::bench {

struct Plan {
  std::vector<int> depths{512, 4096, 32768};  ///< Prompt lengths.
  std::vector<int> concurrencies{1, 4, 8};
  int rounds = 32;  ///< Timed at each depth and concurrency.
  int drafts = 0;   ///< What the engine drafts in each round.
  SamplingSettings sampling;
  int reply_tokens = 400;  ///< The most in each reply on which the drafters are compared. 0 compares none.
};

struct Measurement {
  int depth = 0;
  int concurrency = 0;
  double prefill_tokens_per_second = 0;  ///< Of the prompts so far at this depth, each read alone.
  double round_ms = 0;                   ///< The median.
  double tokens_per_round = 0;           ///< Of one stream.
  double acceptance = 0;                 ///< The share of the drafts that were kept.
  double decode_tokens_per_second = 0;   ///< Of all streams together.
};

using MakePrompt = std::function<std::vector<int>(int stream, int length)>;

/// Logs its progress. What does not fit in `memory` is logged and left out. Throws Error if a request fails.
std::vector<Measurement> measure(engine::Engine& engine, const plan::MemoryPlan& memory, const Plan& plan,
                                 const MakePrompt& make_prompt);

}  // namespace tandem::bench
