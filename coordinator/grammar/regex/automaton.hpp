#pragma once

#include <compare>
#include <span>
#include <string_view>
#include <vector>

#include "coordinator/grammar/regex/regex.hpp"

namespace tandem::grammar {

/// A regular expression that must match somewhere in a string, or nowhere.
struct Pattern {
  std::string_view text;
  bool matches = true;

  auto operator<=>(const Pattern&) const = default;
};

/// A deterministic automaton over code points that starts in state 0. Every edge leads towards an accepted string.
class Automaton {
 public:
  struct Edge {
    CharRange chars;
    int target = 0;
  };

  struct State {
    std::vector<Edge> edges{};  ///< Ascending.
    int label = -1;             ///< Not negative if the state accepts.
    int distance = kUnbounded;  ///< Characters to the nearest state that accepts.
  };

  /// Accepts each of the words, with its index as the label.
  static Automaton of_words(std::span<const std::string_view> words, Budget& budget);
  /// Accepts the strings of at least `min_length` that satisfy all the patterns. It may miss some where a pattern that
  /// must match is very ambiguous, but is exact for one that must not. Throws Unenforceable.
  static Automaton of_patterns(std::span<const Pattern> patterns, int min_length, Budget& budget);

  const State& operator[](int state) const { return states_[state]; }
  /// The edges from `state` for `c` and all later characters.
  [[nodiscard]] std::span<const Edge> edges_from(int state, char32_t c) const;
  /// -1 if no accepted string goes on with `c`.
  [[nodiscard]] int next(int state, char32_t c) const;
  [[nodiscard]] bool accepts(std::string_view text) const;
  /// True only if every continuation from `state` is accepted.
  [[nodiscard]] bool takes_anything(int state) const;
  [[nodiscard]] bool is_empty() const { return states_[0].distance == kUnbounded; }

 private:
  explicit Automaton(std::vector<State> states);

  std::vector<State> states_;
};

}  // namespace tandem::grammar
