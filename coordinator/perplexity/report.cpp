#include "coordinator/perplexity/report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

namespace tandem::perplexity {
namespace {

/// The others' probability is what FP32 log-probabilities leave of 1, which is noise below this.
constexpr double kLeastRest = 1e-6;

Estimate mean_of(const std::vector<double>& values) {
  const auto count = static_cast<double>(values.size());
  const double mean = std::reduce(values.begin(), values.end()) / count;
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return {mean, std::sqrt(squares / count / std::max(1.0, count - 1))};
}

Estimate exponential(Estimate logarithm) {
  return {std::exp(logarithm.value), std::exp(logarithm.value) * logarithm.error};
}

struct Divergence {
  double nats = 0;
  double covered = 0;
};

/// The least KL(saved || own) that the two lists allow.
Divergence divergence_at(const proto::Sample& saved, const proto::Sample& own) {
  double nats = 0;
  double saved_rest = 1;
  double own_rest = 1;
  const auto single_out = [&](double saved_logprob, double own_logprob) {
    if (std::isfinite(saved_logprob)) nats += std::exp(saved_logprob) * (saved_logprob - own_logprob);
    saved_rest = std::max(kLeastRest, saved_rest - std::exp(saved_logprob));
    own_rest = std::max(kLeastRest, own_rest - std::exp(own_logprob));
  };
  std::vector<double> unlisted;
  for (const auto& [token, logprob] : saved.top) {
    const auto match = std::ranges::find(own.top, token, &proto::TokenLogprob::token);
    match != own.top.end() ? single_out(logprob, match->logprob) : unlisted.push_back(logprob);
  }
  const double covered = 1 - saved_rest;
  // At best, this run spreads the rest in the saved run's proportions, but no token of it can exceed the last listed.
  const double ceiling = own.top.back().logprob;
  for (const double logprob : unlisted) {
    if (logprob + std::log(own_rest / saved_rest) > ceiling) single_out(logprob, ceiling);
  }
  return {std::max(0.0, nats + saved_rest * std::log(saved_rest / own_rest)), covered};
}

}  // namespace

Estimate perplexity_of(std::span<const proto::Sample> scores) {
  std::vector<double> losses(scores.size());
  std::ranges::transform(scores, losses.begin(), [](const proto::Sample& score) { return -score.logprob; });
  return exponential(mean_of(losses));
}

Comparison compare(const Run& saved, const Run& run) {
  const auto count = static_cast<double>(run.scores.size());
  Comparison comparison;
  std::vector<double> losses;
  std::vector<double> divergences;
  for (std::size_t i = 0; i < run.scores.size(); ++i) {
    const proto::Sample& theirs = saved.scores.at(i);
    const proto::Sample& own = run.scores[i];
    const Divergence divergence = divergence_at(theirs, own);
    losses.push_back(theirs.logprob - own.logprob);
    divergences.push_back(divergence.nats);
    comparison.covered += divergence.covered;
    comparison.same_best += theirs.top.at(0).token == own.top.at(0).token ? 1 : 0;
  }
  comparison.covered /= count;
  comparison.same_best /= count;
  comparison.saved_model = saved.model;
  comparison.saved_perplexity = perplexity_of(saved.scores);
  comparison.ratio = exponential(mean_of(losses));
  comparison.divergence = mean_of(divergences);
  std::ranges::sort(divergences);
  comparison.divergence_p99 = divergences[divergences.size() * 99 / 100];
  return comparison;
}

std::string to_text(const Run& run, const std::optional<Comparison>& comparison) {
  std::string text;
  const auto line = [&](std::string_view label, const std::string& value) {
    text += fmt::format("{:<18}{}\n", label, value);
  };
  const auto estimate = [](Estimate figure, int digits) {
    return fmt::format("{0:.{2}f} +- {1:.{2}f}", figure.value, figure.error, digits);
  };
  line("Model", run.model);
  line("Scored tokens", fmt::format("{}, in windows of {} that start {} apart", run.scores.size(), run.windows.size,
                                    run.windows.stride));
  line("Perplexity", estimate(perplexity_of(run.scores), 4));
  if (!comparison) return text;
  line("Saved run", fmt::format("{}, of {}", estimate(comparison->saved_perplexity, 4), comparison->saved_model));
  line("Perplexity ratio", estimate(comparison->ratio, 5));
  line("KL divergence", fmt::format("{}, at least; the tokens compared hold {:.1f}% of the probability",
                                    estimate(comparison->divergence, 6), 100 * comparison->covered));
  line("  99th percentile", fmt::format("{:.6f}", comparison->divergence_p99));
  line("Same best token", fmt::format("{:.2f}%", 100 * comparison->same_best));
  return text;
}

std::string to_json(const Run& run, const std::optional<Comparison>& comparison) {
  nlohmann::json report;
  const auto add = [&](const std::string& key, Estimate figure) {
    report[key] = figure.value;
    report[key + "_error"] = figure.error;
  };
  report["model"] = run.model;
  report["scored_tokens"] = run.scores.size();
  report["window"] = run.windows.size;
  report["stride"] = run.windows.stride;
  add("perplexity", perplexity_of(run.scores));
  if (comparison) {
    report["saved_model"] = comparison->saved_model;
    add("saved_perplexity", comparison->saved_perplexity);
    add("perplexity_ratio", comparison->ratio);
    add("kl_divergence", comparison->divergence);
    report["kl_divergence_p99"] = comparison->divergence_p99;
    report["kl_covered_probability"] = comparison->covered;
    report["same_best_token"] = comparison->same_best;
  }
  return report.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

}  // namespace tandem::perplexity
