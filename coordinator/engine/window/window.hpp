// --kvmem: runs the one sequence at a time that is longer than the GPU's pool.
//
// A sequence starts as an ordinary one. When it outgrows its pages it is parked: its pages and state go to the archive.
// It comes back with a fixed number of GPU pages, which hold the system prompt, the retrieved pages and as many recent
// ones as fit. To retrieve, it reads the prompt's last tokens twice: once to rate the archived pages, and again with
// the chosen ones in view.
#pragma once

#include <deque>
#include <vector>

#include "coordinator/cluster/cluster.hpp"
#include "coordinator/engine/schedule/sequence.hpp"
#include "coordinator/engine/window/archive.hpp"

namespace tandem::engine {

/// The pages at a prompt's start that always stay in view: its system message, or else one.
int fixed_pages(std::span<const int> prompt, const Vocabulary& vocabulary);
/// The longest that a sequence with this prompt may get: the pool alone, if its fixed pages leave no room for a window.
int context_for(std::span<const int> prompt, const cluster::MemoryPlan& plan, const Vocabulary& vocabulary);

class Window {
 public:
  /// Commands are appended to `commands`, and must run before any other. It and the vocabulary outlive the window.
  Window(const cluster::MemoryPlan& plan, const Vocabulary& vocabulary, std::deque<cluster::CommandBody>& commands);

  [[nodiscard]] const Archive& archive() const { return archive_; }
  /// The length from which start() would resume the sequence, or 0.
  [[nodiscard]] int find(const Sequence& sequence) const;
  /// Saves an ordinary sequence, which can then give up its slot and pages.
  void park(Sequence& sequence);
  /// The sequence has a slot and the window's pages.
  void start(Sequence& sequence);
  /// Keeps the end of a windowed sequence for its next turn, unless it failed or bypasses the cache.
  void close(Sequence& sequence);
  /// For a sequence that is dropped while it is parked.
  void forget(const Sequence& sequence) { archive_.forget(owner_of(sequence)); }

  /// Makes room for the next chunk, and returns where it ends.
  int prepare_chunk(Sequence& sequence);
  /// The chunk that rates the archived pages, if the next one should. finish_probe() takes its result.
  std::optional<proto::Prefill> start_probe(Sequence& sequence);
  void finish_probe(Sequence& sequence, std::span<const float> ratings);
  /// Brings the pages into view that hold the sequence's first `tokens`.
  void slide(Sequence& sequence, int tokens);

 private:
  static RequestId owner_of(const Sequence& sequence) { return sequence.uses_cache ? 0 : sequence.id; }
  [[nodiscard]] int retrieval_budget() const;
  [[nodiscard]] int question_start(const Sequence& sequence) const;
  [[nodiscard]] int skipped_pages() const { return view_.back() + 1 - static_cast<int>(view_.size()); }

  /// Archives the whole pages of the first `length` tokens that are not there yet.
  std::vector<proto::PageCopy> store(const Sequence& sequence, int length);
  void mark(Sequence& sequence);
  /// Rearranges the sequence's pages so that they end with the one for `tokens`, and returns the slot's new list.
  std::vector<int> arrange(Sequence& sequence, int tokens);
  void resume(Sequence& sequence, int tokens);

  cluster::WindowPlan plan_;
  const Vocabulary* vocabulary_;
  std::deque<cluster::CommandBody>* commands_;
  Archive archive_;

  // Of the sequence in the window. Pages are named by their index in the whole sequence.
  std::vector<int> view_;  ///< What each of its GPU pages holds, ascending. Any further ones are spare.
  int fixed_pages_ = 0;
  std::vector<int> retrieved_;
  int question_ = 0;  ///< Where the probe starts, or 0 if none is to come.
};

}  // namespace tandem::engine
