#include "coordinator/engine/cache/radix_tree.hpp"

#include <algorithm>
#include <utility>

namespace tandem::engine {
namespace {

using Node = RadixTree::Node;

/// Puts a new node `length` tokens along the edge that leads to `link`'s.
void split(std::unique_ptr<Node>& link, int length) {
  std::unique_ptr<Node> lower = std::move(link);
  link = std::make_unique<Node>(Node{lower->parent, {lower->edge.begin(), lower->edge.begin() + length}});
  lower->edge.erase(lower->edge.begin(), lower->edge.begin() + length);
  lower->parent = link.get();
  const int first = lower->edge.front();
  link->children[first] = std::move(lower);
}

}  // namespace

int common_length(std::span<const int> a, std::span<const int> b) {
  return static_cast<int>(std::ranges::mismatch(a, b).in1 - a.begin());
}

Node* RadixTree::insert(Node* start, std::span<const int> tokens, CheckpointId id) {
  Node* node = start != nullptr ? start : root_.get();
  while (!tokens.empty()) {
    std::unique_ptr<Node>& link = node->children[tokens.front()];
    if (!link) link = std::make_unique<Node>(Node{node, {tokens.begin(), tokens.end()}});
    const int shared = common_length(link->edge, tokens);
    if (shared < std::ssize(link->edge)) split(link, shared);
    node = link.get();
    tokens = tokens.subspan(shared);
  }
  node->ids.push_back(id);
  return node;
}

void RadixTree::erase(Node* node, CheckpointId id) {
  std::erase(node->ids, id);
  while (node->parent != nullptr && node->ids.empty() && node->children.size() <= 1) {
    Node* parent = node->parent;
    const auto link = parent->children.find(node->edge.front());
    if (node->children.empty()) {
      parent->children.erase(link);
    } else {
      std::unique_ptr<Node> child = std::move(node->children.begin()->second);
      child->edge.insert(child->edge.begin(), node->edge.begin(), node->edge.end());
      child->parent = parent;
      link->second = std::move(child);
    }
    node = parent;
  }
}

RadixTree::Match RadixTree::match(std::span<const int> tokens) const {
  Match match;
  for (const Node* node = root_.get(); match.shared < std::ssize(tokens);) {
    const auto child = node->children.find(tokens[match.shared]);
    if (child == node->children.end()) break;
    node = child->second.get();
    const int shared = common_length(node->edge, tokens.subspan(match.shared));
    match.shared += shared;
    if (shared < std::ssize(node->edge)) break;
    match.ids.insert(match.ids.end(), node->ids.begin(), node->ids.end());
  }
  return match;
}

}  // namespace tandem::engine
