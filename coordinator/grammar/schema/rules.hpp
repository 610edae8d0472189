// A compiled schema: a graph of rules that can be followed one character at a time. Every rule in it can be satisfied.
#pragma once

#include <deque>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/grammar/schema/numbers.hpp"

namespace tandem::grammar {

struct Rule;

/// What a value may be: it must satisfy one of the rules.
struct Options {
  std::vector<const Rule*> rules;
};

struct StringRule {
  [[nodiscard]] bool is_satisfiable() const {
    return !automaton->is_empty() && (*automaton)[0].distance <= length.most;
  }

  std::shared_ptr<const Automaton> automaton{};
  Counts length{};
};

struct ArrayRule {
  /// An item either counts towards `contains` or does not. Without that keyword, none counts.
  struct Item {
    const Options* plain = nullptr;
    const Options* counted = nullptr;
  };

  [[nodiscard]] const Item& item(int position) const {
    return items[std::min<std::size_t>(position, items.size() - 1)];
  }

  std::vector<Item> items{};  ///< The last one is for all further positions.
  Counts count{};
  Counts counted{};
  bool unique = false;
};

struct Member {
  std::string_view name{};  ///< Valid only during compilation.
  const Options* value = nullptr;
  bool is_required = false;
};

struct ObjectRule {
  std::vector<Member> members{};  ///< Those that the schema names.
  int required_count = 0;
  Counts count{};
  /// Rules for names. `other_names` share no name with `any_name`.
  const Rule* any_name = nullptr;
  const Rule* required_name = nullptr;
  std::vector<const Rule*> other_names{};
  /// The schema lists properties, and allows other members only by saying nothing of them.
  bool others_are_unasked = false;
};

/// For values of one type. Only that type's part is used.
struct Rule {
  Type type = kNull;
  std::vector<Digest> excluded{};  ///< Ascending.
  NumberRule number{};
  StringRule string{};
  ArrayRule array{};
  ObjectRule object{};
  std::vector<Member> named{};  ///< If this is a rule for names: the member for each of the automaton's labels.
};

class Schema {
 public:
  /// With `omissions`, keywords that cannot be enforced are left out and noted there. Throws Unenforceable.
  Schema(std::string_view text, Budget& budget, std::vector<std::string>* omissions = nullptr);
  Schema(const Schema&) = delete;
  Schema& operator=(const Schema&) = delete;

  [[nodiscard]] const Options& root() const { return options_.front(); }
  /// The rules that share their options with an earlier one of the same type. A cursor's work for a byte grows with
  /// them.
  [[nodiscard]] std::size_t alternatives() const;

 private:
  friend class RuleBuilder;

  std::deque<Options> options_;
  std::deque<Rule> rules_;
};

}  // namespace tandem::grammar
