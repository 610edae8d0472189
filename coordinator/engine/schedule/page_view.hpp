// The pages that a running sequence attends to: all of them, or under --kvmem a window.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "coordinator/engine/cache/prefix_cache.hpp"

namespace tandem::engine {

struct Sequence;

/// Steps that run no model, in order.
using Commands = std::vector<proto::CommandBody>;

/// It releases its pages when it is destroyed. Whatever the step under way does with them is over before a later
/// command reuses them. A function that returns no value lacks room, and is called again after the next transfer.
class PageView {
 public:
  PageView(Sequence& sequence, PrefixCache& cache) : sequence_(sequence), cache_(cache) {}
  PageView(const PageView&) = delete;
  PageView& operator=(const PageView&) = delete;
  virtual ~PageView();

  [[nodiscard]] virtual bool is_window() const = 0;
  /// Starts the sequence in its slot from a hit that is prepared, and holds `page_count` GPU pages from then on.
  virtual Commands start(const PrefixCache::Hit& hit, int page_count) = 0;
  /// Saves the sequence as it stands in the cache.
  virtual std::optional<Commands> checkpoint() = 0;

  /// Brings into view what the next chunk or round needs.
  virtual std::optional<Commands> slide() { return Commands{}; }
  [[nodiscard]] virtual int chunk_end() const = 0;
  /// The most tokens that the sequence may have after a step, without waiting for pages.
  [[nodiscard]] virtual int reach() const = 0;
  /// The free pages that extend() would take.
  [[nodiscard]] virtual int pages_lacking(int /*tokens*/) const { return 0; }
  /// Covers `tokens`, and appends to `new_pages` those that the slot does not have yet.
  virtual void extend(int /*tokens*/, std::vector<int>& /*new_pages*/) {}

  /// If there are any, the next chunk is a probe: it only rates these host pages, and is read again after retrieve().
  [[nodiscard]] virtual std::vector<int> pages_to_rate() const { return {}; }
  virtual Commands retrieve(std::span<const float> /*ratings*/) { return {}; }

  /// Hands its GPU pages to a view that replaces it.
  void pass_pages_to(PageView& next) { next.pages_.swap(pages_); }

 protected:
  void grow(int page_count);
  /// Adds a checkpoint whose whole pages are `pages`, and returns the command that saves its state.
  proto::Snapshot snapshot(std::span<const int> pages);
  [[nodiscard]] proto::Restore restore(std::vector<int> pages, std::vector<int> state_pages, int skipped_pages) const;

  Sequence& sequence_;
  PrefixCache& cache_;
  std::vector<int> pages_;  ///< On the GPU.
};

/// All of a sequence's pages. It grows a page at a time, and shares whole pages with the checkpoints behind it.
class DenseView final : public PageView {
 public:
  /// No chunk goes beyond `last_cut` tokens.
  DenseView(Sequence& sequence, PrefixCache& cache, const plan::MemoryPlan& plan, int last_cut)
      : PageView(sequence, cache), plan_(plan), last_cut_(last_cut) {}

  [[nodiscard]] bool is_window() const override { return false; }
  Commands start(const PrefixCache::Hit& hit, int page_count) override;
  std::optional<Commands> checkpoint() override;
  [[nodiscard]] int chunk_end() const override;
  [[nodiscard]] int reach() const override;
  [[nodiscard]] int pages_lacking(int tokens) const override;
  void extend(int tokens, std::vector<int>& new_pages) override;

 private:
  const plan::MemoryPlan& plan_;
  int last_cut_;
  int pages_sent_ = 0;  ///< How many of the pages the slot has.
};

}  // namespace tandem::engine
