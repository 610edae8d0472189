// Brzozowski's derivatives: the derivative of an expression by a character matches what may follow that character.
// They handle "and" and "not", and therefore look-aheads, as easily as "or".
#pragma once

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "coordinator/grammar/regex/regex.hpp"

namespace tandem::grammar {

/// A graph of expressions, which are known by their indices. Each is about the whole rest of a string.
class Expressions {
 public:
  static constexpr int kNothing = 0;
  static constexpr int kAnything = 1;

  /// What stands on one side of a place in the string.
  enum class Side : std::uint8_t { kEdge, kWordChar, kOtherChar };

  explicit Expressions(Budget& budget);

  /// Matches the strings in which `regex` matches somewhere. All are added before the first derivative is taken.
  int add_search(const Regex& regex);
  int all_of(const std::vector<int>& parts);
  int negation(int part);

  /// The sets of characters that the expressions tell apart.
  [[nodiscard]] const std::map<CharSet, int>& char_sets() const { return char_sets_; }
  [[nodiscard]] bool has_word_boundaries() const { return has_word_boundaries_; }

  /// A class of characters, or the string's end.
  struct Symbol {
    Side side = Side::kEdge;
    std::vector<bool> in_set{};  ///< By the indices in char_sets().

    auto operator<=>(const Symbol&) const = default;
  };
  /// By the string's end, it is kAnything for an expression that matches there, and otherwise kNothing.
  /// Unless it must be `exact`, it matches fewer strings than it should once there are too many derivatives.
  int derive(int expression, Side before, const Symbol& next, bool exact = false);

 private:
  enum class Operator : std::uint8_t { kChars, kAssertion, kAny, kAll, kNot };

  struct Expression {
    Operator op = Operator::kAny;
    std::vector<int> parts{};  ///< For characters or an assertion, what follows.
    int argument = 0;          ///< The characters' set, or the assertion's Regex::Kind.
    /// The same place in all the optional copies of a repeat is one family, in which a later index has more copies
    /// left and so matches all that an earlier one does. There is an entry for each repeat around the expression.
    std::vector<int> families{};
    std::uint64_t visit = 0;
    bool is_derived = false;
    bool is_being_derived = false;
  };

  int add(Expression expression);
  int add(const Regex& regex, int next);
  int add_repeat(const Regex& regex, int next);
  int combine(Operator op, const std::vector<int>& parts);
  int intern(Operator op, std::vector<int> parts);
  void drop_subsumed(std::vector<int>& options);
  int thin_out(int expression);

  Budget& budget_;
  std::vector<Expression> expressions_;
  std::map<std::pair<Operator, std::vector<int>>, int> derived_;
  std::map<CharSet, int> char_sets_;
  bool has_word_boundaries_ = false;
  std::vector<std::uint64_t> family_visits_;
  std::uint64_t visit_ = 0;
  int depth_ = 0;
  int wide_choices_ = 0;  ///< The derived ones with more than two options.
};

}  // namespace tandem::grammar
