// The ops of the DFlash2 drafter that the model does not have. A sequence's *block* is its anchor, then a mask token
// for each draft. In a Batch here, positions are the tokens' indices in their sequences, and there is no replay or
// offset.
#pragma once

#include <cstddef>
#include <cstdint>

#include "common/model/dflash_file.hpp"
#include "kernels/norm.hpp"
#include "kernels/sampling.hpp"

namespace tandem::kernels {

/// out = factor * x, for a width that is a multiple of 8, up to kMaxNormWidth.
struct ScaleRows {
  Partials x;
  int rows = 0;
  int width = 0;
  float factor = 1;
  HalfRows out;
};

// ---- The dynamic convolution ----

/// Mixes each row of a block with the one before it, which is zero for the first. It has two sides, for a sublayer's
/// input and for its output. With the row's own `dynamic` weights, side s of channel j is
///
///   C(x)[i][j] = sum over the taps t of (base[s][t][j] + dynamic[i][s][t][j / group]) * x[i - t][j]
struct Convolution {
  const float* base = nullptr;
  int width = 0;
  int group = 0;  ///< A multiple of 8.
  int rows = 0;
  int block_rows = 0;
  float* kept = nullptr;  ///< [rows][2][2][groups()]: the dynamic weights, from the first side to the second.

  [[nodiscard]] TANDEM_HOST_DEVICE int groups() const { return width / group; }
  [[nodiscard]] TANDEM_HOST_DEVICE int dynamic_width() const { return 2 * kDflashConvTaps * groups(); }
  [[nodiscard]] TANDEM_HOST_DEVICE float* kept_row(int row) const {
    return kept + std::ptrdiff_t{row} * dynamic_width();
  }
};

/// out = C(x) on the first side. It keeps `dynamic` for the second.
struct ConvolveInput {
  Convolution convolution;
  Partials dynamic;
  HalfRows x;
  HalfRows out;
};

/// residual += factor * C(update) on the second side; out = N(residual).
struct ConvolveOutput {
  Convolution convolution;
  Partials update;
  float factor = 1;
  float* residual = nullptr;
  NormWeights norm;
  HalfRows out;
};

// ---- Attention over a window ----

inline constexpr int kRingSpanKeys = 64;

/// Some places of one head's ring, in cores of 8 by 8 as the tensor cores read them. It is part of a stored format.
struct RingSpan {
  Half keys[kRingSpanKeys / 8][kDflashHeadDim / 8][8][8];
  Half values[kRingSpanKeys / 8][kDflashHeadDim][8];

  [[nodiscard]] TANDEM_HOST_DEVICE Half& key(int place, int dim) {
    return keys[place / 8][dim / 8][place % 8][dim % 8];
  }
  [[nodiscard]] TANDEM_HOST_DEVICE Half& value(int place, int dim) { return values[place / 8][dim][place % 8]; }
};

struct alignas(256) RingHeader {
  std::uint64_t owner;  ///< Tells the drafter that filled the rings from any other.
  int first_position;   ///< Earlier ones were never stored.
};

/// The keys and values of each slot's latest positions: a RingHeader, then a ring for each layer and head. Position p
/// has place p % places(). There is room beyond the window, so a round's rows can be stored before they are accepted.
struct Rings {
  std::byte* data = nullptr;
  int layers = 0;
  int kv_heads = 0;
  int window = 0;

  [[nodiscard]] TANDEM_HOST_DEVICE int spans() const {
    return ceil_div(window - 1 + kMaxSequenceRows, int{kRingSpanKeys});
  }
  [[nodiscard]] TANDEM_HOST_DEVICE int places() const { return spans() * kRingSpanKeys; }
  [[nodiscard]] TANDEM_HOST_DEVICE std::size_t slot_bytes() const {
    return sizeof(RingHeader) + sizeof(RingSpan) * layers * kv_heads * spans();
  }
  [[nodiscard]] TANDEM_HOST_DEVICE RingHeader* header(int slot) const {
    return reinterpret_cast<RingHeader*>(data + slot * slot_bytes());
  }
  [[nodiscard]] TANDEM_HOST_DEVICE RingSpan* ring(int slot, int layer, int head) const {
    return reinterpret_cast<RingSpan*>(header(slot) + 1) + std::ptrdiff_t{spans()} * (layer * kv_heads + head);
  }
};

/// Stores rows' keys and values, and prepares their queries. Each head of keys and queries is normed as in norm.hpp,
/// and then turned by RoPE, which pairs dimension i with i + kDflashHeadDim / 2.
struct StoreInRings {
  Partials projected;  ///< A row has the queries, and then for each layer its keys and its values.
  Batch batch;         ///< A sequence has at most Rings::places() rows.
  Rings rings;
  int first_layer = 0;
  int layers = 0;
  const float* key_norms = nullptr;  ///< [Rings::layers][kDflashHeadDim].
  float epsilon = 0;
  const float* frequencies = nullptr;  ///< Of the pairs.
  int query_heads = 0;                 ///< May be 0.
  const float* query_norm = nullptr;
  HalfRows queries{};

  [[nodiscard]] TANDEM_HOST_DEVICE int heads() const { return query_heads + 2 * layers * rings.kv_heads; }
};

/// What a query gathers from one span.
struct SpanResult {
  Half mean[kDflashHeadDim];
  float log_total;  ///< Of the exponentials of its scores; -infinity if it sees no key there.
  float padding[3];
};

/// out = softmax(queries keys^T / sqrt(kDflashHeadDim)) values. A row sees the stored positions within the window, its
/// block's later rows included. Padding rows become zeros.
struct AttendToRings {
  HalfRows queries;
  int query_heads = 0;
  Batch batch;
  Rings rings;
  int layer = 0;
  SpanResult* scratch = nullptr;  ///< [row][query head][span].
  HalfRows out;
};

// ---- The selector ----

/// [row][kMaxSelectorCandidates], best first. Places without a candidate have a logit of -infinity.
struct DraftCandidates {
  int* tokens = nullptr;
  float* logits = nullptr;
};

/// Merges the ranks' short lists. A row that drafts nothing, such as an anchor's, gets its own token in every place.
struct MergeCandidates {
  const RowSummary* summaries = nullptr;  ///< [rank][row].
  int ranks = 0;
  int count = 0;  ///< Of the candidates in each list, and in the result.
  Batch batch;
  const int* block_tokens = nullptr;
  DraftCandidates out;
  int* failures = nullptr;  ///< Counts the rows whose logits were not all finite. They get no candidates.
};

/// Walks each block from its anchor. Row i's draft is drawn from its candidates c, by request i - 1 of its sequence,
/// with
///
///   logit(c) + sum over r of predecessors[the draft before][r] * hidden[i][r] * successors[c][r]
struct SelectDrafts {
  DraftCandidates candidates;
  Partials hidden;
  int rank = 0;           ///< A multiple of 8, up to kMaxSelectorRank.
  Partials predecessors;  ///< A single plane with a row for each place of `candidates`.
  Partials successors;    ///< Likewise.
  Batch batch;
  const RowRequest* requests = nullptr;  ///< Those of the round that will verify the drafts.
  int round_width = 0;
  History history;
  int* round_tokens = nullptr;  ///< History::tokens, where draft i goes to row i of its sequence.
};

/// Queued among the other ops of the backend that made it, which must outlive it.
class DflashOps {
 public:
  virtual ~DflashOps() = default;

  virtual void scale_rows(const ScaleRows& op) = 0;
  virtual void convolve_input(const ConvolveInput& op) = 0;
  virtual void convolve_output(const ConvolveOutput& op) = 0;
  virtual void store(const StoreInRings& op) = 0;
  virtual void attend(const AttendToRings& op) = 0;
  virtual void merge_candidates(const MergeCandidates& op) = 0;
  virtual void select_drafts(const SelectDrafts& op) = 0;
};

}  // namespace tandem::kernels
