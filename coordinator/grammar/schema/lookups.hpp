#pragma once

#include <map>
#include <string_view>
#include <utility>
#include <vector>

#include "coordinator/grammar/schema/clause.hpp"
#include "coordinator/grammar/schema/document.hpp"

namespace tandem::grammar {

/// Questions about the clauses of one document. It remembers the answers that are dear.
class Lookups {
 public:
  Lookups(const Document& document, Budget& budget) : document_(document), budget_(budget) {}

  /// Lives as long as this does. Throws UnenforceableKeyword for a pattern that cannot be read.
  const std::shared_ptr<const Automaton>& automaton(std::vector<Pattern> patterns, int min_length = 0);
  /// Ascending.
  const std::vector<Digest>& digests(Values values);

  /// The patterns that tell apart the names of a clause's members.
  std::vector<std::string_view> name_patterns(const Clause& clause);
  /// What the value of the member `name` must satisfy.
  Terms member_terms(const Clause& clause, std::string_view name);
  /// The same for a member that the clause does not name, and whose name matches just these patterns.
  Terms unnamed_member_terms(const Clause& clause, const std::vector<std::string_view>& matched);

  /// True only if no value fits both. It looks no deeper than the types and constants of the members and first item.
  bool are_disjoint(const Clause& a, const Clause& b);

 private:
  /// Every value that satisfies some terms fits this.
  struct Outline {
    unsigned types = kAnyType;
    std::vector<Values> enums{};
  };

  template <typename Matches>
  Terms terms_of_member(const Clause& clause, const std::string_view* name, const Matches& matches);
  void add_outline(Outline& outline, Term term, int depth);
  bool is_empty(const Outline& outline);
  bool contradict(const Terms& a, const Terms& b);

  const Document& document_;
  Budget& budget_;
  std::map<std::pair<std::vector<Pattern>, int>, std::shared_ptr<const Automaton>> automata_;
  std::map<Values, std::vector<Digest>> digests_;
  std::string_view last_tag_;  ///< The member that last told two clauses apart, as it will the next two of a union.
};

/// The types that a name in the keyword `type` stands for, or 0. An integer is a number.
unsigned types_named(const Json& name);

}  // namespace tandem::grammar
