#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <span>

#include "kernels/cpu/ops.hpp"
#include "kernels/sampling_math.hpp"

namespace tandem::kernels::cpu {
namespace {

/// Keeps the best of the candidates it is offered, sorted, in a list that it first empties.
class BestList {
 public:
  BestList(std::span<Candidate> list, int length) : best_(list.first(length)) {
    std::ranges::fill(list, Candidate{-INFINITY, kNoToken, -INFINITY});
  }

  void offer(const Candidate& candidate) {
    if (best_.empty() || !ranks_before(candidate, best_.back())) return;
    std::size_t place = best_.size() - 1;
    for (; place > 0 && ranks_before(candidate, best_[place - 1]); --place) best_[place] = best_[place - 1];
    best_[place] = candidate;
  }

 private:
  std::span<Candidate> best_;
};

/// The lowest of `scores` that top-p lets through. Sorts only as many as that takes.
float top_p_cutoff(std::span<float> scores, float best, const SamplingSettings& settings) {
  double total = 0;
  for (const float score : scores) total += relative_odds(score, best, settings);
  double kept = 0;
  for (auto next = scores.begin(); next != scores.end();) {
    const auto end = scores.begin() + std::min(std::ssize(scores), 256 + 4 * (next - scores.begin()));
    std::nth_element(next, end - 1, scores.end(), std::greater());
    std::sort(next, end, std::greater());
    for (; next != end; ++next) {
      kept += relative_odds(*next, best, settings);
      if (kept >= settings.top_p * total) return *next;
    }
  }
  return scores.back();
}

float find_cutoff(std::span<float> scores, const SamplingSettings& settings) {
  if (!std::ranges::all_of(scores, [](float score) { return std::isfinite(score); })) return -INFINITY;
  if (settings.top_k > 0 && settings.top_k < std::ssize(scores)) {
    std::nth_element(scores.begin(), scores.begin() + settings.top_k, scores.end(), std::greater());
    scores = scores.first(settings.top_k);
  }
  const float best = std::ranges::max(scores);
  const float floor = settings.top_p < 1 ? top_p_cutoff(scores, best, settings) : -INFINITY;
  float cutoff = best;
  for (const float score : scores) {
    if (score >= floor && score < cutoff && relative_odds(score, best, settings) >= settings.min_p) cutoff = score;
  }
  return cutoff;
}

/// Returns the part of `room` that it fills with a row's adjusted logits.
std::span<float> read_scores(const FindCutoffs& op, int row, bool mask_first, std::span<float> room) {
  const RowRequest& request = op.requests[row];
  std::size_t count = 0;
  for (int token = 0; token < op.vocab_size; ++token) {
    if (mask_first && !is_allowed(token, request, op.history)) continue;
    const std::ptrdiff_t part = token / op.rank_tokens * op.rows + row;
    room[count++] = adjusted(op.logits[part * op.stride + token % op.rank_tokens], token, request, op.history);
  }
  return room.first(count);
}

/// Fills `max` and `sum`.
TANDEM_VECTORIZED void sum_up(std::span<const float> logits, RowSummary& summary) {
  float max = -INFINITY;
  bool finite = true;
  for (const float logit : logits) {
    max = std::max(max, logit);
    finite &= std::isfinite(logit);
  }
  double sum = 0;
  for (const float logit : logits) sum += exponential(logit - max);
  summary.max = max;
  summary.sum = finite ? static_cast<float>(sum) : NAN;
}

void summarize_row(const Summarize& op, int row) {
  const RowRequest& request = op.requests[row];
  const std::span logits(op.logits.row(row), op.vocabulary.count);
  const bool draws = request.target < 0;
  const float cutoff = draws && needs_cutoff(request.settings) ? op.cutoffs[row] : -INFINITY;
  RowSummary& summary = op.summaries[row];
  sum_up(logits, summary);
  summary.target_logit = -INFINITY;
  BestList candidates(summary.candidates, candidate_count(request));
  BestList unmasked(summary.unmasked, unmasked_count(request));
  BestList top(summary.top, request.top_logprobs);
  for (int column = 0; column < op.vocabulary.count; ++column) {
    const float logit = logits[column];
    const int token = op.vocabulary.token(column);
    if (token == request.target) summary.target_logit = logit;
    top.offer({logit, token, logit});
    if (!draws) continue;
    const Candidate candidate{candidate_score(logit, token, request, op.history, cutoff), token, logit};
    if (is_allowed(token, request, op.history)) candidates.offer(candidate);
    unmasked.offer(candidate);
  }
}

/// One row's summary over all ranks. Its `max` and `sum` are left out, since log_sum_exp() merges those.
RowSummary merge_ranks(const Pick& op, int row) {
  const RowRequest& request = op.requests[row];
  RowSummary merged{};
  merged.target_logit = -INFINITY;
  BestList candidates(merged.candidates, candidate_count(request));
  BestList unmasked(merged.unmasked, unmasked_count(request));
  BestList top(merged.top, request.top_logprobs);
  for (int rank = 0; rank < op.ranks; ++rank) {
    const RowSummary& part = op.summaries[rank * op.rows + row];
    merged.target_logit = std::max(merged.target_logit, part.target_logit);
    for (int i = 0; i < candidate_count(request); ++i) candidates.offer(part.candidates[i]);
    for (int i = 0; i < unmasked_count(request); ++i) unmasked.offer(part.unmasked[i]);
    for (int i = 0; i < request.top_logprobs; ++i) top.offer(part.top[i]);
  }
  return merged;
}

int count_passing(const Candidate* list, const SamplingSettings& settings) {
  std::array<float, kMaxCandidates> odds{};
  int count = 0;
  for (; count < settings.top_k && list[count].token != kNoToken; ++count) {
    odds[count] = relative_odds(list[count].score, list[0].score, settings);
  }
  return passing_count(odds.data(), count, settings);
}

Candidate draw_from_short_list(const RowSummary& merged, const RowRequest& request) {
  const Candidate* list = merged.candidates;
  int passing = 0;
  if (request.masked) {
    const Candidate& last = merged.unmasked[count_passing(merged.unmasked, request.settings) - 1];
    while (passing < request.settings.top_k && !ranks_before(last, list[passing])) ++passing;
  }
  if (passing == 0) passing = count_passing(list, request.settings);
  Candidate winner{};
  BestList best({&winner, 1}, 1);
  for (int i = 0; i < passing; ++i) {
    best.offer({with_noise(list[i].score, list[i].token, request), list[i].token, list[i].logit});
  }
  return winner;
}

Candidate choose(const RowSummary& merged, const RowRequest& request) {
  if (request.target >= 0) return {merged.target_logit, request.target, merged.target_logit};
  return has_short_list(request.settings) ? draw_from_short_list(merged, request) : merged.candidates[0];
}

RowSample sample_row(const Pick& op, int row) {
  const RowSummary merged = merge_ranks(op, row);
  const Candidate chosen = choose(merged, op.requests[row]);
  const float log_total = log_sum_exp(op.summaries + row, op.ranks, op.rows);
  RowSample sample{};
  sample.token = std::isfinite(log_total) && chosen.token != kNoToken ? chosen.token : -1;
  sample.logprob = chosen.logit - log_total;
  for (int i = 0; i < kMaxTopLogprobs; ++i) {
    sample.top_tokens[i] = merged.top[i].token;
    sample.top_logprobs[i] = merged.top[i].logit - log_total;
  }
  return sample;
}

}  // namespace

void count_tokens(const CountTokens& op) {
  for (const int index : std::span(op.indices, op.size)) {
    if (index >= 0) ++op.counts[index];
  }
}

void find_cutoffs(const FindCutoffs& op, Context& context) {
  context.pool.for_each(op.rows, [&](int row, Scratch& scratch) {
    const RowRequest& request = op.requests[row];
    if (!request.active || !needs_cutoff(request.settings)) return;
    const std::span scores(scratch.take<float>(op.vocab_size), op.vocab_size);
    float cutoff = find_cutoff(read_scores(op, row, /*mask_first=*/false, scores), request.settings);
    if (request.masked) {
      const std::span allowed = read_scores(op, row, /*mask_first=*/true, scores);
      if (!allowed.empty() && std::ranges::max(allowed) < cutoff) cutoff = find_cutoff(allowed, request.settings);
    }
    op.cutoffs[row] = cutoff;
  });
}

void summarize(const Summarize& op, Context& context) {
  context.pool.for_each(op.rows, [&](int row, Scratch&) {
    if (op.requests[row].active) summarize_row(op, row);
  });
}

void pick(const Pick& op) {
  for (int row = 0; row < op.rows; ++row) {
    const RowRequest& request = op.requests[row];
    if (!request.active) continue;
    op.samples[row] = sample_row(op, row);
    op.tokens[row] = std::max(op.samples[row].token, 0);
    if (request.store_at >= 0) op.round_tokens[request.store_at] = op.tokens[row];
  }
}

}  // namespace tandem::kernels::cpu
