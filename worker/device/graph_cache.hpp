// Keeps the most recently used graphs. The driver holds memory for each node, so the limit counts nodes.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <list>
#include <utility>

namespace tandem::worker {

template <typename Graph>
class GraphCache {
 public:
  /// These stay whatever the limit is, so that a round's graphs do not evict each other.
  static constexpr std::size_t kLeastGraphs = 2;

  [[nodiscard]] std::size_t size() const { return entries_.size(); }
  [[nodiscard]] std::uint64_t evictions() const { return evictions_; }

  /// It holds from the next make_room() on.
  void limit(std::size_t nodes) { most_nodes_ = nodes; }

  /// Null if there is none. The graph counts as used.
  Graph* find(std::uint64_t key) {
    const auto found = std::ranges::find(entries_, key, &Entry::key);
    if (found == entries_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found);
    return &found->graph;
  }

  [[nodiscard]] bool has_room(std::size_t nodes) const {
    return size() < kLeastGraphs || nodes_ + nodes <= most_nodes_;
  }

  /// Evicts until a graph of `nodes` fits. Call it before that graph takes its memory.
  void make_room(std::size_t nodes) {
    for (; !has_room(nodes); ++evictions_) {
      nodes_ -= entries_.back().nodes;
      entries_.pop_back();
    }
  }

  Graph& add(std::uint64_t key, std::size_t nodes, Graph graph) {
    nodes_ += nodes;
    entries_.push_front({key, nodes, std::move(graph)});
    return entries_.front().graph;
  }

  void clear() {
    entries_.clear();
    nodes_ = 0;
  }

 private:
  struct Entry {
    std::uint64_t key;
    std::size_t nodes;
    Graph graph;
  };

  std::list<Entry> entries_;  ///< The most recently used first, which is where a search mostly ends.
  std::size_t nodes_ = 0;
  std::size_t most_nodes_ = std::numeric_limits<std::size_t>::max();
  std::uint64_t evictions_ = 0;
};

}  // namespace tandem::worker
