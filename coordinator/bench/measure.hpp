// Times prefill and decode on a cluster. It sends the steps itself, so that each round has the shape that was asked
// for.
#pragma once

#include <functional>
#include <vector>

#include "coordinator/cluster/cluster.hpp"

namespace tandem::bench {

struct Plan {
  std::vector<int> depths{512, 4096, 32768};  ///< Prompt lengths.
  std::vector<int> concurrencies{1, 4, 8};
  int rounds = 32;  ///< Timed at each depth and concurrency.
  int drafts = 0;   ///< By the MTP layer, in each round.
  SamplingSettings sampling;

  /// The positions that a stream with a prompt of `depth` tokens may come to use.
  [[nodiscard]] int context_for(int depth) const;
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

/// Logs its progress. What does not fit the cluster's memory plan is logged and left out.
std::vector<Measurement> measure(cluster::Cluster& cluster, const Plan& plan, const MakePrompt& make_prompt);

}  // namespace tandem::bench
