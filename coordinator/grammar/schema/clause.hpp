// A schema without its logic: a list of clauses, of which a value must fit one.
#pragma once

#include <compare>
#include <cstdint>
#include <limits>
#include <string_view>
#include <utility>
#include <vector>

#include "coordinator/grammar/regex/automaton.hpp"
#include "coordinator/grammar/schema/digest.hpp"

namespace tandem::grammar {

struct Counts {
  int least = 0;
  int most = kUnbounded;

  [[nodiscard]] bool contains(int count) const { return least <= count && count <= most; }
  auto operator<=>(const Counts&) const = default;
};

inline constexpr Number kLargestNumber = std::numeric_limits<double>::max();

/// A condition on an item, a member or a name. It is expanded only when needed, so schemas may be recursive.
struct Term {
  enum class Kind : std::uint8_t { kFits, kFails, kEquals };

  const Json* json = nullptr;  ///< A schema, or for kEquals a value.
  Kind kind = Kind::kFits;

  auto operator<=>(const Term&) const = default;
};

/// All of them must hold.
using Terms = std::vector<Term>;

/// The values of an `enum`, or the one of a `const`, where they lie in the document.
struct Values {
  const Json* first = nullptr;
  std::size_t count = 0;

  auto operator<=>(const Values&) const = default;
};

/// Conditions that must all hold. Each applies only to values of its own type.
struct Clause {
  struct Items {
    Counts positions;
    Term term;
    auto operator<=>(const Items&) const = default;
  };

  struct Contains {
    Counts matches;
    Term term;  ///< Never kEquals.
    auto operator<=>(const Contains&) const = default;
  };

  /// Applies to the members that neither `properties` nor `patternProperties` of those schemas cover.
  struct OtherMembers {
    std::vector<const Json*> covering;
    Term term;
    auto operator<=>(const OtherMembers&) const = default;
  };

  unsigned types = kAnyType;
  std::vector<Values> enums{};  ///< With any, `types` has no arrays or objects.
  std::vector<Digest> excluded{};

  Number minimum = -kLargestNumber;  ///< An exclusive bound is also among the excluded.
  Number maximum = kLargestNumber;
  std::vector<Number> multiple_of{};
  std::vector<Number> not_multiple_of{};

  Counts length{};
  std::vector<Pattern> patterns{};
  std::vector<Pattern> formats{};

  Counts item_count{};
  std::vector<Items> items{};
  std::vector<Contains> contains{};
  bool unique_items = false;

  Counts member_count{};
  std::vector<std::string_view> required{};
  std::vector<const Json*> member_schemas{};  ///< Those whose `properties` and `patternProperties` apply.
  std::vector<std::pair<std::string_view, Term>> members{};
  std::vector<OtherMembers> other_members{};
  Terms names{};

  /// The schemas that count as having evaluated items or members, for the keywords about unevaluated ones.
  std::vector<const Json*> evaluators{};

  /// Adds the conditions of `other`, and drops the types that plainly cannot meet them.
  void add(const Clause& other);
  /// What a copy costs, in a Budget's steps.
  [[nodiscard]] std::size_t weight() const;
  [[nodiscard]] Terms item_terms(int position) const;

  auto operator<=>(const Clause&) const = default;
};

/// A value must fit at least one.
using Clauses = std::vector<Clause>;

}  // namespace tandem::grammar
