// Finds the checkpoints that lie along a prompt, in time that is linear in its length.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <vector>

namespace tandem::engine {

using CheckpointId = std::uint64_t;

int common_length(std::span<const int> a, std::span<const int> b);

class RadixTree {
 public:
  /// A place in the tree. It stays valid while it holds an id.
  struct Node {
    Node* parent = nullptr;
    std::vector<int> edge{};                          ///< The tokens from the parent to here.
    std::map<int, std::unique_ptr<Node>> children{};  ///< By the first token of their edges.
    std::vector<CheckpointId> ids{};
  };

  struct Match {
    int shared = 0;                 ///< Tokens that it has in common with the closest sequence in the tree.
    std::vector<CheckpointId> ids;  ///< Of all its prefixes, shortest first.
  };

  /// Puts `id` at the place that `tokens` lead to from `start`, or from the root if that is null.
  Node* insert(Node* start, std::span<const int> tokens, CheckpointId id);
  static void erase(Node* node, CheckpointId id);
  [[nodiscard]] Match match(std::span<const int> tokens) const;
  [[nodiscard]] bool empty() const { return root_->children.empty(); }

 private:
  std::unique_ptr<Node> root_ = std::make_unique<Node>();
};

}  // namespace tandem::engine
