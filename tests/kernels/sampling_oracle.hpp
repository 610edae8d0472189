// Sampling as its contract has it, in FP64, by sorting a whole row.
#pragma once

#include <algorithm>
#include <cmath>

#include "kernels/sampling_math.hpp"
#include "tests/kernels/support/device.hpp"

namespace tandem::kernels::test::sampling {

/// How near FP32 may come to a threshold or a rival, and fall on the other side.
inline constexpr double kSlack = 1e-4;

struct Vocabulary {
  int size;
  int ranks;
  int rank_tokens;
  bool has_ids = false;  ///< Column i stands for token 3 i + 1, as in a shortened head.

  [[nodiscard]] int token(int column) const { return has_ids ? 3 * column + 1 : column; }
  [[nodiscard]] int column(int token) const { return has_ids ? token / 3 : token; }
  [[nodiscard]] int count(int rank) const { return std::clamp(size - rank * rank_tokens, 0, rank_tokens); }
  [[nodiscard]] std::string describe() const {
    return text(size, " tokens on ", ranks, " ranks of ", rank_tokens, has_ids ? ", by ids" : "");
  }
};

struct Problem {
  Vocabulary vocabulary;
  Matrix<float> logits;
  std::vector<RowRequest> requests;
  Matrix<int> counts;
  std::vector<int> recent;
  Matrix<float> biases{counts.rows, counts.columns};
  Matrix<std::uint32_t> masks{counts.rows, ceil_div(counts.columns, 32)};

  [[nodiscard]] bool allows(int row, int token) const {
    return !requests[row].masked || (masks[requests[row].slot][token / 32] >> (token % 32) & 1U) != 0;
  }

  [[nodiscard]] Problem last_rows(int rows) const {
    Problem part = *this;
    part.logits = logits.slice(logits.rows - rows, rows);
    part.requests.assign(requests.end() - rows, requests.end());
    return part;
  }
};

struct Scored {
  double score;
  int token;

  bool operator<(const Scored& other) const { return score != other.score ? score > other.score : token < other.token; }
};

class RowOracle {
 public:
  RowOracle(const Problem& problem, int row) : problem_(problem), row_(row), request_(problem.requests[row]) {
    const SamplingSettings& settings = request_.settings;
    std::vector<int> counts(problem.counts[request_.slot], problem.counts[request_.slot + 1]);
    for (int i = 0; i < request_.recent_count; ++i) ++counts[problem.recent[request_.recent_first + i]];
    double total = 0;
    for (int column = 0; column < problem.vocabulary.size; ++column) {
      const double logit = problem.logits[row][column];
      const int token = problem.vocabulary.token(column);
      const double penalty = settings.presence_penalty + double{settings.frequency_penalty} * counts[token];
      raw_.push_back({logit, token});
      const double repeated = logit > 0 ? logit / settings.repetition_penalty : logit * settings.repetition_penalty;
      const double bias = request_.biased ? problem.biases[request_.slot][token] : 0;
      ranked_.push_back({(counts[token] > 0 ? repeated - penalty : logit) + bias, token});
      total += std::exp(logit);
    }
    log_total_ = std::log(total);
    sort_best(raw_, kMaxTopLogprobs);
    sort_best(ranked_, needs_cutoff(settings) ? problem.vocabulary.size : kMaxCandidates);
    const auto is_forbidden = [&](const Scored& entry) { return !problem.allows(row, entry.token); };
    if (std::ranges::all_of(passing(0), is_forbidden)) {
      std::erase_if(ranked_, is_forbidden);
      std::sort(ranked_.begin(), ranked_.end());
    }
  }

  /// The tokens that pass the filters, with the thresholds widened (1), narrowed (-1) or as they are (0).
  [[nodiscard]] std::span<const Scored> passing(int leeway) const {
    const SamplingSettings& settings = request_.settings;
    const int size = static_cast<int>(ranked_.size());
    if (settings.temperature == 0) return std::span(ranked_).first(1);
    if (settings.top_k == 0 && settings.top_p == 1 && settings.min_p == 0) return ranked_;
    int limit = settings.top_k > 0 ? std::min(settings.top_k, size) : size;
    if (leeway > 0) limit = with_ties(limit);
    double total = 0;
    for (int i = 0; i < limit; ++i) total += odds(ranked_[i]);
    const double wanted = settings.top_p < 1 ? total * (settings.top_p + leeway * kSlack) : INFINITY;
    int count = 1;
    for (double kept = 1; count < limit && kept < wanted; ++count) {
      if (odds(ranked_[count]) < settings.min_p * (1 - leeway * kSlack)) break;
      kept += odds(ranked_[count]);
    }
    return std::span(ranked_).first(with_ties(count));
  }

  [[nodiscard]] double odds(const Scored& entry) const {
    return std::exp((entry.score - ranked_[0].score) / request_.settings.temperature);
  }

  void check_cutoff(float cutoff) const {
    const std::size_t count =
        std::ranges::count_if(ranked_, [&](const Scored& entry) { return entry.score >= cutoff; });
    if (count >= passing(-1).size() && count <= passing(1).size()) return;
    fail(text("the cutoff ", cutoff, " passes ", count, " tokens, not ", passing(0).back().score, " and ",
              passing(0).size()));
  }

  /// Returns whether the token is right.
  [[nodiscard]] bool check_token(int token) const {
    if (request_.target >= 0) return token == request_.target || fail(text("token ", token, " is not the target"));
    Scored best{-INFINITY, 0};
    for (const Scored& entry : passing(-1)) {
      if (problem_.allows(row_, entry.token)) best = std::min(best, {noisy(entry), entry.token});
    }
    if (!problem_.allows(row_, token)) return fail(text("the mask forbids token ", token));
    const std::span<const Scored> allowed = passing(1);
    const auto chosen = std::ranges::find(allowed, token, &Scored::token);
    if (chosen == allowed.end())
      return fail(text("token ", token, " does not pass the filters; expected ", best.token));
    return noisy(*chosen) >= best.score - kSlack ||
           fail(text("token ", token, " scores ", noisy(*chosen), ", but ", best.token, " scores ", best.score));
  }

  /// Column -1 of the comparison is the token's own.
  void check_logprobs(const RowSample& sample, Comparison& comparison) const {
    comparison.add(row_, -1, sample.logprob,
                   problem_.logits[row_][problem_.vocabulary.column(sample.token)] - log_total_);
    for (int i = 0; i < request_.top_logprobs; ++i) {
      const int token = i < std::ssize(raw_) ? raw_[i].token : kNoToken;
      if (sample.top_tokens[i] != token) fail(text("top token ", i, " is ", sample.top_tokens[i], ", not ", token));
      if (token != kNoToken) comparison.add(row_, i, sample.top_logprobs[i], raw_[i].score - log_total_);
    }
  }

  /// Returns false.
  bool fail(const std::string& problem) const {
    const SamplingSettings& settings = request_.settings;
    report(text("row ", row_, " (temperature ", settings.temperature, ", top-k ", settings.top_k, ", top-p ",
                settings.top_p, ", min-p ", settings.min_p, ", penalties ", settings.presence_penalty, " and ",
                settings.frequency_penalty, ", target ", request_.target, "): ", problem));
    return false;
  }

 private:
  static void sort_best(std::vector<Scored>& entries, int count) {
    const auto end = entries.begin() + std::min<std::ptrdiff_t>(count, std::ssize(entries));
    std::nth_element(entries.begin(), end, entries.end());
    std::sort(entries.begin(), end);
  }

  /// A cutoff lets ties through, where a short list takes the lower ids.
  [[nodiscard]] int with_ties(int count) const {
    if (!needs_cutoff(request_.settings)) return count;
    while (count < std::ssize(ranked_) && ranked_[count].score == ranked_[count - 1].score) ++count;
    return count;
  }

  [[nodiscard]] double noisy(const Scored& entry) const {
    const double noise = gumbel_noise(request_.settings.seed, request_.position, entry.token);
    return entry.score + request_.settings.temperature * noise;
  }

  const Problem& problem_;
  int row_;
  const RowRequest& request_;
  std::vector<Scored> raw_;
  std::vector<Scored> ranked_;  ///< After penalties and bias, and after the mask if that comes first.
  double log_total_ = 0;
};

}  // namespace tandem::kernels::test::sampling
