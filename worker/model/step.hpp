// Everything about a step that varies within one graph. The host fills it and uploads it in one copy.
#pragma once

#include <array>

#include "kernels/sampling.hpp"

namespace tandem::worker {

template <typename T>
using PerSequence = std::array<T, kMaxSlots>;
template <typename T>
using PerRow = std::array<T, kMaxRoundRows>;

/// The part of a step that goes back to the host.
struct StepRows {
  PerRow<int> tokens;  ///< Anchors and drafts. The host leaves gaps where the MTP layer's drafts go.
  PerRow<kernels::RowSample> samples;
};

/// One draft for each sequence that wants it.
struct DraftStep {
  PerSequence<kernels::RowRequest> requests;
  PerSequence<kernels::SequenceRows> sequences;  ///< For the MTP layer to read the draft, if another is to follow.
};

struct Step {
  std::array<int, std::size_t{kMaxSlots} * kMaxSequenceRows> counted;  ///< For CountTokens: the committed tokens.
  PerSequence<int> first_draft_states;                                 ///< Rows of the saved MTP states to draft from.
  std::array<DraftStep, kMaxMtpDrafts> drafts;
  PerSequence<kernels::SequenceRows> sequences;
  PerRow<kernels::RowRequest> requests;
  PerSequence<kernels::SequenceRows> mtp_sequences;  ///< One index further on, where each row's sample belongs.
  PerRow<int> saved_states;                          ///< Where each row's MTP state is saved.
  StepRows rows;
};

}  // namespace tandem::worker
