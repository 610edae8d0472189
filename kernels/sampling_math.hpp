// The arithmetic of sampling, shared by both backends. A token is the argmax of logit + temperature * Gumbel noise over
// the tokens that pass the filters. The noise is a pure function of (seed, position, token), so the token is one of
// the logits, and a draft can be verified by comparing for equality at any temperature.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/sampling.hpp"

namespace tandem::kernels {

/// The finalizer of SplitMix64.
TANDEM_HOST_DEVICE inline std::uint64_t mix_bits(std::uint64_t bits) {
  bits = (bits ^ (bits >> 30U)) * 0xBF58476D1CE4E5B9ULL;
  bits = (bits ^ (bits >> 27U)) * 0x94D049BB133111EBULL;
  return bits ^ (bits >> 31U);
}

TANDEM_HOST_DEVICE inline float gumbel_noise(std::uint64_t seed, int position, int token) {
  constexpr std::uint64_t kGoldenRatio = 0x9E3779B97F4A7C15ULL;
  const std::uint64_t counter = (static_cast<std::uint64_t>(position) << 32U) | static_cast<std::uint32_t>(token);
  const auto bits = static_cast<std::uint32_t>(mix_bits(mix_bits(seed) + (counter + 1) * kGoldenRatio) >> 32U);
  // A small `uniform` gives the large noise that lets a rare token win, and floats are densest there.
  const float uniform = fminf((static_cast<float>(bits) + 0.5F) * 0x1p-32F, 1 - 0x1p-24F);
  return -logf(-log1pf(-uniform));
}

TANDEM_HOST_DEVICE inline bool is_greedy(const SamplingSettings& settings) {
  return settings.temperature == 0 || settings.top_k == 1;
}

/// Whether the filters apply to a short list of candidates, in Pick.
TANDEM_HOST_DEVICE inline bool has_short_list(const SamplingSettings& settings) {
  return !is_greedy(settings) && settings.top_k > 0 && settings.top_k <= kMaxCandidates;
}

/// Whether the filters need to see the whole row.
TANDEM_HOST_DEVICE inline bool needs_cutoff(const SamplingSettings& settings) {
  return !is_greedy(settings) && !has_short_list(settings) &&
         (settings.top_k > 0 || settings.top_p < 1 || settings.min_p > 0);
}

TANDEM_HOST_DEVICE inline int candidate_count(const RowRequest& request) {
  if (request.target >= 0) return 0;
  return has_short_list(request.settings) ? request.settings.top_k : 1;
}

/// The filters of a masked row's short list see a second list, of all tokens.
TANDEM_HOST_DEVICE inline int unmasked_count(const RowRequest& request) {
  return request.masked && has_short_list(request.settings) ? candidate_count(request) : 0;
}

TANDEM_HOST_DEVICE inline bool is_allowed(int token, const RowRequest& request, const History& history) {
  return !request.masked || (history.masks[request.slot * history.mask_stride + token / 32] >> (token % 32) & 1U) != 0;
}

TANDEM_HOST_DEVICE inline bool has_penalties(const SamplingSettings& settings) {
  return settings.presence_penalty != 0 || settings.frequency_penalty != 0 || settings.repetition_penalty != 1;
}

/// Whether every token is a candidate, and its candidate_score() is its raw logit.
TANDEM_HOST_DEVICE inline bool ranks_by_logit(const RowRequest& request) {
  const SamplingSettings& settings = request.settings;
  return (is_greedy(settings) || has_short_list(settings)) && !has_penalties(settings) && !request.biased &&
         !request.masked;
}

TANDEM_HOST_DEVICE inline float penalized(float logit, int token, const RowRequest& request, const History& history) {
  const SamplingSettings& settings = request.settings;
  if (!has_penalties(settings)) return logit;
  int count = history.counts[request.slot * history.counts_stride + token];
  for (int i = 0; i < request.recent_count; ++i) count += history.tokens[request.recent_first + i] == token ? 1 : 0;
  if (count == 0) return logit;
  const float penalty = fmaf(settings.frequency_penalty, static_cast<float>(count), settings.presence_penalty);
  return logit > 0 ? logit / settings.repetition_penalty - penalty : fmaf(logit, settings.repetition_penalty, -penalty);
}

/// A logit after the penalties and the bias.
TANDEM_HOST_DEVICE inline float adjusted(float logit, int token, const RowRequest& request, const History& history) {
  const float score = penalized(logit, token, request, history);
  return request.biased ? score + history.biases[request.slot * history.counts_stride + token] : score;
}

TANDEM_HOST_DEVICE inline float with_noise(float logit, int token, const RowRequest& request) {
  const SamplingSettings& settings = request.settings;
  return fmaf(settings.temperature, gumbel_noise(settings.seed, request.position, token), logit);
}

/// What ranks a token among a row's candidates. `cutoff` matters only if the row needs_cutoff().
TANDEM_HOST_DEVICE inline float candidate_score(float logit, int token, const RowRequest& request,
                                                const History& history, float cutoff) {
  const float score = adjusted(logit, token, request, history);
  if (is_greedy(request.settings) || has_short_list(request.settings)) return score;
  return needs_cutoff(request.settings) && score < cutoff ? -INFINITY : with_noise(score, token, request);
}

TANDEM_HOST_DEVICE inline bool ranks_before(const Candidate& a, const Candidate& b) {
  return a.score > b.score || (a.score == b.score && a.token < b.token);
}

/// How many of a sorted short list pass top-p and min-p; at least one. `odds` are relative to the best candidate's.
TANDEM_HOST_DEVICE inline int passing_count(const float* odds, int count, const SamplingSettings& settings) {
  float total = 0;
  for (int i = 0; i < count; ++i) total += odds[i];
  float kept = odds[0];
  int passing = 1;
  while (passing < count && (settings.top_p >= 1 || kept < settings.top_p * total) && odds[passing] >= settings.min_p) {
    kept += odds[passing++];
  }
  return passing;
}

/// The odds of a token against the best one, from their adjusted logits.
TANDEM_HOST_DEVICE inline float relative_odds(float score, float best, const SamplingSettings& settings) {
  return expf((score - best) / settings.temperature);
}

/// log(sum(exp(logit))) over `count` summaries that lie `stride` apart; not finite if any logit was not.
TANDEM_HOST_DEVICE inline float log_sum_exp(const RowSummary* summaries, int count, std::ptrdiff_t stride) {
  float max = -INFINITY;
  for (int i = 0; i < count; ++i) max = fmaxf(max, summaries[i * stride].max);
  float sum = 0;
  for (int i = 0; i < count; ++i) sum += summaries[i * stride].sum * expf(summaries[i * stride].max - max);
  return max + logf(sum);
}

}  // namespace tandem::kernels
