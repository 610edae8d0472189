// Chooses the tokens of the tail of the drafter's head: those of the running conversations that the head lacks.
#pragma once

#include <list>
#include <map>
#include <span>
#include <unordered_map>
#include <vector>

#include "proto/step.hpp"

namespace tandem::engine {

/// By id, whether the head has the token. Ids past the end are not in it.
std::vector<bool> mark_tokens(std::span<const int> vocabulary);

class DraftTail {
 public:
  /// `in_head` is from mark_tokens(), and must outlive the tail.
  explicit DraftTail(const std::vector<bool>& in_head, int places = proto::kTailPlaces)
      : in_head_(in_head), places_(places) {}

  [[nodiscard]] bool is_in_head(int token) const { return token < std::ssize(in_head_) && in_head_[token]; }
  [[nodiscard]] bool can_draft(int token) const { return is_in_head(token) || index_.contains(token); }

  /// When the tail is full, a new token takes the place of the one that was seen longest ago.
  void add(std::span<const int> tokens);
  /// What the workers have not been told yet. The first update also empties what an earlier tail left there.
  proto::TailUpdate take_update();

 private:
  using Entries = std::list<proto::TailToken>;

  const std::vector<bool>& in_head_;
  int places_;
  Entries entries_;                                   ///< The most recently seen first.
  std::unordered_map<int, Entries::iterator> index_;  ///< By token.
  std::map<int, int> changes_;                        ///< Tokens by place.
  bool is_new_ = true;
};

}  // namespace tandem::engine
