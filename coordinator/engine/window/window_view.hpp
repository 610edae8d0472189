// --kvmem: the pages of the one sequence at a time that is longer than the GPU's pool.
//
// A sequence starts dense. When it outgrows the pool it is parked: it becomes a checkpoint in the cache's windowed
// namespace, in host memory. It comes back with a fixed number of GPU pages, which hold the system prompt, the
// retrieved pages and as many recent ones as fit. To retrieve, it reads the prompt's last tokens twice: once as a
// probe that rates the pages in host memory, and again with the chosen ones in view.
#pragma once

#include <vector>

#include "coordinator/engine/schedule/sequence.hpp"

namespace tandem::engine {

/// The pages at a prompt's start that always stay in view: its system message, or else one.
int fixed_pages(std::span<const int> prompt, const Vocabulary& vocabulary);
/// The longest that a sequence with this prompt may get: the pool alone, if its fixed pages leave no room for a window.
int context_for(std::span<const int> prompt, const plan::MemoryPlan& plan, const Vocabulary& vocabulary);

class WindowView final : public PageView {
 public:
  /// A sequence that has a view is being parked: this one takes over its pages, and serves for checkpoint() alone.
  WindowView(Sequence& sequence, PrefixCache& cache, const plan::MemoryPlan& plan, const Vocabulary& vocabulary);
  ~WindowView() override;

  [[nodiscard]] bool is_window() const override { return true; }
  Commands start(const PrefixCache::Hit& hit, int page_count) override;
  std::optional<Commands> checkpoint() override;
  std::optional<Commands> slide() override;
  [[nodiscard]] int chunk_end() const override { return sequence_.chunk_end(plan_.chunk); }
  [[nodiscard]] int reach() const override;
  [[nodiscard]] std::vector<int> pages_to_rate() const override;
  Commands retrieve(std::span<const float> ratings) override;

 private:
  [[nodiscard]] int retrieval_budget() const;
  [[nodiscard]] int question_start() const;
  [[nodiscard]] int skipped_pages() const { return in_view_.back() + 1 - static_cast<int>(in_view_.size()); }
  [[nodiscard]] std::vector<int> page_list() const;
  /// The GPU page that holds a page of the sequence, if it is in view.
  [[nodiscard]] std::optional<int> find(int index) const;

  /// Whether host memory has room for store() and `extra_pages` more.
  bool make_host_room(int extra_pages);
  /// Copies to host memory the whole pages that are not there yet.
  proto::Copy store();
  /// Stores, then rearranges the pages so that they end with the one for `tokens`.
  proto::Copy arrange(int tokens);
  /// Goes back to the last checkpoint.
  Commands rewind(int tokens);

  plan::WindowPlan plan_;
  int state_size_;  ///< In pages.
  const Vocabulary& vocabulary_;

  // The sequence's pages are named by their index in the whole sequence.
  std::vector<int> in_view_;      ///< What each of the GPU pages holds, ascending. Any further ones are spare.
  std::vector<int> host_pages_;   ///< The copy of each whole page.
  std::vector<int> state_pages_;  ///< Of the last checkpoint.
  int fixed_pages_;
  std::vector<int> retrieved_;
  int question_ = 0;  ///< Where the probe starts, or 0 once it has run.
};

}  // namespace tandem::engine
