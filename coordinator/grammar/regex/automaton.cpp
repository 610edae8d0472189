#include "coordinator/grammar/regex/automaton.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <tuple>
#include <utility>

#include "coordinator/grammar/regex/derivatives.hpp"

namespace tandem::grammar {
namespace {

constexpr std::size_t kStepsPerState = 30;

/// All characters, in classes that no expression tells apart.
struct Alphabet {
  std::vector<Expressions::Symbol> symbols;
  std::vector<std::pair<CharRange, int>> ranges;  ///< Ascending, each with its symbol.
};

Alphabet find_alphabet(const Expressions& expressions, Budget& budget) {
  std::set<char32_t> cuts = {0, kHighSurrogates.first, kLowSurrogates.last + 1, kAllChars.last + 1};
  for (const auto& [set, index] : expressions.char_sets()) {
    for (const CharRange& range : set) cuts.insert({range.first, range.last + 1});
  }
  Alphabet alphabet;
  std::map<std::vector<bool>, int> symbols;
  for (auto cut = cuts.begin(); *cut <= kAllChars.last; ++cut) {
    const char32_t c = *cut;
    if (c >= kHighSurrogates.first && c <= kLowSurrogates.last) continue;
    const auto has_c = [c](const CharSet& set) {
      const auto range = std::ranges::lower_bound(set, c, {}, &CharRange::last);
      return range != set.end() && range->first <= c;
    };
    budget.spend(kStepsPerState + 2 * expressions.char_sets().size());
    std::vector<bool> in_set(expressions.char_sets().size());
    for (const auto& [set, index] : expressions.char_sets()) in_set[index] = has_c(set);
    const auto [symbol, is_new] = symbols.try_emplace(in_set, symbols.size());
    const bool is_word = expressions.has_word_boundaries() && has_c(word_chars());
    if (is_new)
      alphabet.symbols.push_back({is_word ? Expressions::Side::kWordChar : Expressions::Side::kOtherChar, in_set});
    alphabet.ranges.emplace_back(CharRange{c, *std::next(cut) - 1}, symbol->second);
  }
  return alphabet;
}

}  // namespace

Automaton Automaton::of_words(std::span<const std::string_view> words, Budget& budget) {
  std::vector<int> order(words.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int index) { return words[index]; });  // UTF-8 sorts as its code points do.
  std::vector<State> states(1);
  for (const int index : order) {
    budget.spend(kStepsPerState + words[index].size());
    int state = 0;
    for (std::string_view rest = words[index]; !rest.empty(); state = states[state].edges.back().target) {
      const char32_t c = take_char(rest);
      if (!states[state].edges.empty() && states[state].edges.back().chars.first == c) continue;
      budget.spend(kStepsPerState);
      states[state].edges.push_back({{c, c}, static_cast<int>(states.size())});
      states.emplace_back();
    }
    states[state].label = index;
  }
  return Automaton(std::move(states));
}

Automaton Automaton::of_patterns(std::span<const Pattern> patterns, int min_length, Budget& budget) {
  Expressions expressions(budget);
  std::vector<int> parts;
  for (const Pattern& pattern : patterns) {
    const int search = expressions.add_search(parse_regex(pattern.text, budget));
    parts.push_back(pattern.matches ? search : expressions.negation(search));
  }
  const Alphabet alphabet = find_alphabet(expressions, budget);

  using Place = std::tuple<int, Expressions::Side, int>;  // An expression, what precedes it, and characters still due.
  std::vector<Place> places = {{expressions.all_of(parts), Expressions::Side::kEdge, min_length}};
  std::map<Place, int> indices;
  std::vector<State> states;
  while (states.size() < places.size()) {
    const auto [expression, before, due] = places[states.size()];
    State& state = states.emplace_back();
    if (due == 0 && expressions.derive(expression, before, {}) == Expressions::kAnything) state.label = 0;
    budget.spend(kStepsPerState + 4 * alphabet.symbols.size() + 2 * alphabet.ranges.size());
    std::vector<int> targets;
    for (const Expressions::Symbol& symbol : alphabet.symbols) {
      const Place place = {expressions.derive(expression, before, symbol), symbol.side, std::max(due - 1, 0)};
      if (std::get<0>(place) == Expressions::kNothing) {
        targets.push_back(-1);
        continue;
      }
      const auto [index, is_new] = indices.try_emplace(place, places.size());
      if (is_new) places.push_back(place);
      targets.push_back(index->second);
    }
    for (const auto& [chars, symbol] : alphabet.ranges) {
      Edge* last = state.edges.empty() ? nullptr : &state.edges.back();
      if (last != nullptr && last->target == targets[symbol] && last->chars.last + 1 == chars.first) {
        last->chars.last = chars.last;
      } else if (targets[symbol] >= 0) {
        state.edges.push_back({chars, targets[symbol]});
      }
    }
  }
  return Automaton(std::move(states));
}

/// Finds the distances by a search backwards from the states that accept, and drops the edges that lead nowhere.
Automaton::Automaton(std::vector<State> states) : states_(std::move(states)) {
  std::vector<std::vector<int>> sources(states_.size());
  std::vector<int> queue;
  for (int state = 0; state < std::ssize(states_); ++state) {
    for (const Edge& edge : states_[state].edges) {
      if (sources[edge.target].empty() || sources[edge.target].back() != state) sources[edge.target].push_back(state);
    }
    if (states_[state].label < 0) continue;
    states_[state].distance = 0;
    queue.push_back(state);
  }
  for (std::size_t i = 0; i < queue.size(); ++i) {
    const int state = queue[i];
    for (const int source : sources[state]) {
      if (states_[source].distance != kUnbounded) continue;
      states_[source].distance = states_[state].distance + 1;
      queue.push_back(source);
    }
  }
  for (State& state : states_) {
    std::erase_if(state.edges, [&](const Edge& edge) { return states_[edge.target].distance == kUnbounded; });
  }
}

std::span<const Automaton::Edge> Automaton::edges_from(int state, char32_t c) const {
  const std::vector<Edge>& edges = states_[state].edges;
  return {std::ranges::lower_bound(edges, c, {}, [](const Edge& edge) { return edge.chars.last; }), edges.end()};
}

int Automaton::next(int state, char32_t c) const {
  const std::span<const Edge> edges = edges_from(state, c);
  return !edges.empty() && edges[0].chars.first <= c ? edges[0].target : -1;
}

bool Automaton::takes_anything(int state) const {
  const int target = next(state, 0);
  const auto leads_there = [&](int from) {
    const std::vector<Edge>& edges = states_[from].edges;
    return edges.size() == 2 && edges[0].chars == CharRange{0, kHighSurrogates.first - 1} &&
           edges[1].chars == CharRange{kLowSurrogates.last + 1, kAllChars.last} && edges[0].target == target &&
           edges[1].target == target;
  };
  return leads_there(state) && leads_there(target);
}

bool Automaton::accepts(std::string_view text) const {
  int state = 0;
  while (state >= 0 && !text.empty()) state = next(state, take_char(text));
  return state >= 0 && states_[state].label >= 0;
}

}  // namespace tandem::grammar
