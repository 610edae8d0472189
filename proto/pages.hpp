// The commands that save a slot's state, restore it, and copy pages between the GPU, host memory and the disk.
#pragma once

#include <cstdint>
#include <vector>

#include "proto/step.hpp"

namespace tandem::proto {

enum class Tier : std::uint8_t { kGpu, kHost, kDisk };

/// Commits `keep` rows, then copies into `state_pages` all that a Restore needs besides the slot's whole pages.
struct Snapshot {
  int slot = 0;
  int keep = 0;
  int length = 0;  ///< The tokens that the slot then holds.
  std::vector<int> state_pages;
  Tier state_tier = Tier::kGpu;  ///< Not the disk.
};

/// Starts a sequence from a snapshot of `length` tokens. A Prefill or a Round may follow.
struct Restore {
  Open open;
  int length = 0;
  std::vector<int> pages;  ///< The snapshot's whole pages, which are only read, then the sequence's own.
  std::vector<int> state_pages;
  int next_token = 0;  ///< The sequence's token at index `length`.
  int rope_offset = 0;
  Tier state_tier = Tier::kGpu;
  int skipped_pages = 0;  ///< As in Repage.
};

/// Replaces a slot's pages by a list with gaps, all before the page that holds the sequence's end.
struct Repage {
  int slot = 0;
  std::vector<int> pages;
  int skipped_pages = 0;  ///< How many the gaps leave out.
};

/// One of a checkpoint's two files: its state, or the whole pages that it adds to those of its parent.
struct DiskEntry {
  std::uint64_t id = 0;
  bool is_state = false;
  std::uint64_t parent = 0;   ///< Of pages; 0 at a sequence's start.
  std::vector<int> tokens{};  ///< Of pages: those after the parent's.
};

/// Copies pages from one tier to another. The disk's side has an entry in place of page numbers.
struct Move {
  Tier from = Tier::kGpu;
  Tier to = Tier::kGpu;
  std::vector<int> from_pages{};
  std::vector<int> to_pages{};
  DiskEntry entry{};
  bool with_mean_keys = false;  ///< From the GPU to host memory: lets Prefill::pages_to_rate name the copies.
};

/// Erases, then moves, in order. With `wait` it is done when it is answered, and cannot involve the disk. Otherwise it
/// is a transfer, which goes on beside the steps that follow. One transfer is under way at a time.
struct Copy {
  std::vector<Move> moves;
  std::vector<DiskEntry> erasures{};
  bool wait = false;
};

/// Waits for the transfer, but for so short a time that a new request does not notice.
struct Await {};

}  // namespace tandem::proto
