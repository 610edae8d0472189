// The head that drafts are drawn with: some rows of the real one, at 4 bits. A drafter's weights are read once for
// every draft, and their errors cost only acceptance, so they are the only quantized weights that are rounded again.
//
// It has a tail of further tokens, which the coordinator chooses from the conversations. Their rows are decoded from
// the real head by the rank that holds them, so nothing passes between ranks. On the others, the place is vacant.
#pragma once

#include <span>
#include <vector>

#include "common/quant/stored_matrix.hpp"
#include "worker/draft/drafter.hpp"

namespace tandem::worker {

/// `matrix` as Q4_K, whose rows are made when they are asked for, or as it is if it has no more than about 4 bits.
StoredMatrix in_four_bits(StoredMatrix matrix);

/// This rank's part of the head. A drafter calls load(), lay_out() and plan_round() from its own.
class DraftHead {
 public:
  /// `vocabulary` is ascending token ids. With `as_stored`, the rows are not rounded.
  void load(ShardLoader& loader, std::span<const int> vocabulary, bool as_stored = false);
  void lay_out(Arena& arena);
  /// Brings the tail up to date. It overwrites Buffers::product.
  void plan_round(const DraftContext& context, const proto::Round& round);

  /// The tokens of the columns of logits(). Those of the tail are in no order.
  [[nodiscard]] kernels::VocabularyPart vocabulary() const;
  /// A single plane for up to kMaxRoundRows rows, in Buffers::product or Buffers::scratch. It may overwrite both.
  [[nodiscard]] kernels::Partials logits(const DraftContext& context, kernels::HalfRows hidden, int rows) const;

 private:
  /// Tokens whose rows are to be decoded, and the places that they go to.
  struct Arrivals {
    PerRow<int> tokens;
    PerRow<int> places;
  };

  void decode_rows(const DraftContext& context, std::span<const proto::TailToken> tokens) const;

  const kernels::Weights* table_ = nullptr;
  int table_rows_ = 0;
  int vocab_size_ = 0;
  kernels::HeadTail tail_;
  std::vector<int> ids_;  ///< The table's tokens, then the tail's.
  bool is_uploaded_ = false;
  int* device_ids_ = nullptr;
  Arrivals* arrivals_ = nullptr;
};

}  // namespace tandem::worker
