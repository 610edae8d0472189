// Everything about a step that varies within one graph. The host fills it and uploads it in one copy.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/sampling.hpp"

namespace tandem::worker {

template <typename T>
using PerSequence = std::array<T, kMaxSlots>;
template <typename T>
using PerRow = std::array<T, kMaxRoundRows>;

/// The part of a step that goes back to the host.
struct StepRows {
  PerRow<int> tokens;  ///< Anchors and drafts. The host leaves gaps where the drafter's tokens go.
  int failed_drafts;   ///< Those whose logits were not finite.
  /// Of the final residuals of all passes so far. The host never writes it, or the samples.
  std::uint32_t checksum;
  PerRow<kernels::RowSample> samples;
};

struct Step {
  std::array<int, std::size_t{kMaxSlots} * kMaxSequenceRows> counted;  ///< For CountTokens: the committed tokens.
  PerSequence<kernels::SequenceRows> sequences;
  PerRow<kernels::RowRequest> requests;
  StepRows rows;
};

}  // namespace tandem::worker
