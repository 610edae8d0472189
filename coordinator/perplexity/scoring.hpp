#pragma once

#include <functional>

#include "coordinator/cluster/cluster.hpp"
#include "coordinator/perplexity/run.hpp"

namespace tandem::perplexity {

/// Fills `run.scores`, each with `alternatives` of the likeliest tokens, and calls `on_progress` whenever it has grown.
/// The cluster's context must hold a window and one more token.
void score_tokens(cluster::Cluster& cluster, Run& run, int alternatives, const std::function<void()>& on_progress);

}  // namespace tandem::perplexity
