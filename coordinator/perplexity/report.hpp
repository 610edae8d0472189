// The figures that a run comes to, alone and against another.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "coordinator/perplexity/run.hpp"

namespace tandem::perplexity {

/// A mean over tokens, with its standard error.
struct Estimate {
  double value = 0;
  double error = 0;
};

struct Comparison {
  std::string saved_model;
  Estimate saved_perplexity;
  Estimate ratio;       ///< This run's perplexity over the saved one's.
  Estimate divergence;  ///< KL(saved || this), in nats.
  double divergence_p99 = 0;
  double same_best = 0;  ///< The share of positions at which both runs rank the same token first.
  double covered = 0;    ///< The mean probability, in the saved run, of the tokens that both runs list.
};

Estimate perplexity_of(std::span<const proto::Sample> scores);

/// The runs have the same tokens. Only the likeliest tokens of each position are known, so the divergence is a lower
/// bound.
Comparison compare(const Run& saved, const Run& run);

std::string to_text(const Run& run, const std::optional<Comparison>& comparison);
std::string to_json(const Run& run, const std::optional<Comparison>& comparison);

}  // namespace tandem::perplexity
