// From logits to tokens. Each rank holds a part of a row's logits and sums it up in a small RowSummary; the ranks
// exchange those, and each picks the same token from them:
//
//   [all-gather the logits, FindCutoffs]  Summarize  all-gather the summaries  Pick
//
// The first part runs only if needs_cutoff() for some row. Backend::sample and Collective::sample fuse the rest. A
// row's result never depends on the other rows. sampling_math.hpp has the arithmetic that both backends share.
//
// The order is penalties, bias, temperature, the filters (top-k, top-p, min-p), mask, noise. If the mask would leave
// nothing, it comes before the filters. So where a row draws an allowed token without its mask, it draws the same with
// it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "common/limits.hpp"
#include "common/sampling.hpp"
#include "kernels/views.hpp"

namespace tandem::kernels {

inline constexpr int kMaxCandidates = 64;  ///< The largest top-k that needs no look at the whole row.

struct RowRequest {
  SamplingSettings settings;
  bool active = false;  ///< An inactive row is skipped, and its outputs are left alone.
  int slot = 0;
  int position = 0;  ///< Of the token to draw; it keys the noise.
  int top_logprobs = 0;
  int target = -1;  ///< If not negative, nothing is drawn: this token is scored.
  /// Penalties count `History::tokens[recent_first, recent_first + recent_count)` besides the slot's counts.
  int recent_first = 0;
  int recent_count = 0;  ///< At most kMaxSequenceRows.
  int store_at = -1;     ///< If not negative, Pick also writes the token to this index of `Pick::round_tokens`.
  bool biased = false;   ///< Whether the slot's `History::biases` apply,
  bool masked = false;   ///< and its `History::masks`.
};

/// What each slot keeps by token id: the tokens generated so far, which the penalties apply to, its bias and its mask.
struct History {
  const int* counts = nullptr;  ///< [slot][counts_stride].
  int counts_stride = 0;
  const int* tokens = nullptr;
  const float* biases = nullptr;         ///< [slot][counts_stride], all finite.
  const std::uint32_t* masks = nullptr;  ///< [slot][mask_stride]: bit `id % 32` of word `id / 32` allows a token.
  int mask_stride = 0;
};

/// Adds one to `counts[index]` for each index that is not negative. Indices may repeat.
struct CountTokens {
  int* counts = nullptr;
  const int* indices = nullptr;
  int size = 0;
};

struct Candidate {
  float score;  ///< What the list is sorted by, descending, with ties going to the lower id.
  int token;
  float logit;  ///< As the model gave it.
};

inline constexpr int kNoToken = 0x7FFFFFFF;  ///< With a score of -infinity, fills a list that has too few tokens.

struct alignas(16) RowSummary {
  float max;                             ///< Of the raw logits.
  float sum;                             ///< Of exp(logit - max); NaN if any logit is not finite.
  float target_logit;                    ///< -infinity unless this rank holds the target.
  Candidate candidates[kMaxCandidates];  ///< The best candidate_count() that the mask allows, by candidate_score().
  Candidate unmasked[kMaxCandidates];    ///< The best unmasked_count(), allowed or not.
  Candidate top[kMaxTopLogprobs];        ///< The best `top_logprobs` by raw logit.
};

struct RowSample {
  int token;  ///< -1 if the logits were not finite, or the mask allows none of their tokens.
  float logprob;
  int top_tokens[kMaxTopLogprobs];  ///< kNoToken past the end of a small vocabulary.
  float top_logprobs[kMaxTopLogprobs];
};

/// For each row that needs_cutoff(), finds the lowest adjusted() logit that top-k, top-p and min-p let through. Tokens
/// that tie with it pass too. Other rows' cutoffs are left alone.
struct FindCutoffs {
  float* logits = nullptr;  ///< [rank][row][stride], which this op may overwrite.
  int stride = 0;
  int rank_tokens = 0;  ///< Token id i is at column `i % rank_tokens` of rank `i / rank_tokens`.
  int vocab_size = 0;
  const RowRequest* requests = nullptr;
  int rows = 0;
  History history;
  float* cutoffs = nullptr;  ///< [rows].
};

/// Which tokens a rank's columns of logits stand for.
struct VocabularyPart {
  int count = 0;  ///< Columns from here on are padding. May be 0.
  int first_token = 0;
  const int* ids = nullptr;  ///< If not null, the ids of the columns, in place of `first_token`.

  [[nodiscard]] TANDEM_HOST_DEVICE int token(int column) const {
    return ids != nullptr ? ids[column] : first_token + column;
  }
};

inline constexpr int kSummarySlice = 4096;  ///< Columns that the GPU sums up in one block.
inline constexpr int kMaxSummarySlices = 64;

struct Summarize {
  Partials logits;  ///< A single plane.
  VocabularyPart vocabulary;
  const RowRequest* requests = nullptr;
  int rows = 0;
  History history;
  const float* cutoffs = nullptr;   ///< Read for the rows that needs_cutoff().
  RowSummary* scratch = nullptr;    ///< [rows][kMaxSummarySlices].
  RowSummary* summaries = nullptr;  ///< [rows].
};

struct Pick {
  RowSummary* summaries = nullptr;  ///< [rank][row].
  int ranks = 0;
  const RowRequest* requests = nullptr;
  int rows = 0;
  RowSample* samples = nullptr;
  int* tokens = nullptr;  ///< [rows]: each sample's token, or 0 for -1, ready for Embed.
  int* round_tokens = nullptr;
};

}  // namespace tandem::kernels
