// The host's record of each sequence: its pages, its length, and the rows that wait to be committed. It checks every
// index before it can reach a kernel, where a wrong one would be a stray write.
#pragma once

#include <span>
#include <vector>

#include "proto/messages.hpp"
#include "proto/require.hpp"
#include "worker/cache/state_pages.hpp"
#include "worker/model/buffers.hpp"

namespace tandem::worker {

class Drafter;

struct Slot {
  bool open = false;
  SamplingSettings sampling;
  int top_logprobs = 0;
  bool biased = false;
  int length = 0;  ///< Committed tokens.
  std::vector<int> pages;
  int skipped_pages = 0;  ///< Those that a window leaves out of the list.
  int rope_offset = 0;
  std::vector<int> pending;  ///< The last round's anchor and drafts.
  int last_kept_row = 0;     ///< The last committed token's row in the round that read it, or 0 after any other step.
};

class Slots {
 public:
  Slots(kernels::Backend& backend, const ShardShape& shape, const Buffers& buffers, const Drafter& drafter);

  /// An open slot.
  Slot& operator[](int index);

  /// The slot must have nothing left to commit.
  [[nodiscard]] SlotState state(int index);

  void open(const proto::Open& command);
  /// Appends pages, which must then hold `tokens`.
  void extend(int index, std::span<const int> pages, int tokens);
  /// Replaces all pages.
  void repage(int index, std::span<const int> pages, int skipped_pages);
  /// Sets the offset for the step that starts at `position`.
  void set_rope_offset(int index, int offset, int position);
  /// Returns whether there is a mask.
  bool upload_mask(int index, const proto::TokenMask& mask);
  /// For the kernels, which see no gaps: they index the list of pages, and turn by the position that a token has.
  [[nodiscard]] kernels::SequenceRows rows_at(int index, int position, int rows);
  void require_tokens(std::span<const int> tokens) const;

 private:
  kernels::Backend& backend_;
  const ShardShape& shape_;
  const Buffers& buffers_;
  const Drafter& drafter_;
  std::vector<Slot> slots_;
};

}  // namespace tandem::worker
