#pragma once

#include <map>
#include <optional>

#include "coordinator/grammar/schema/keywords.hpp"

namespace tandem::grammar {

/// Works references, allOf, anyOf, oneOf, not, if and dependencies out into clauses. Negations end at single keywords,
/// so leaving a keyword out can only let more values through.
class Logic {
 public:
  Logic(const Document& document, Lookups& lookups, Budget& budget)
      : document_(document), lookups_(lookups), budget_(budget) {}

  /// Throws Unenforceable.
  Clauses clauses_of(const Terms& terms);

 private:
  /// Throws UnenforceableKeyword for a schema that is part of itself without an item or a member between.
  const Clauses& expand(Term term);
  const Clauses& expand(const Json& schema, bool negated);
  Clauses expand_schema(const Json& schema, bool negated);
  Clauses apply(const Keyword& keyword, const Clauses& so_far);
  std::optional<Clauses> read_keyword(const Keyword& keyword);

  Clauses read_list(const Keyword& keyword, bool needs_all);
  Clauses read_condition(const Keyword& keyword);
  Clauses read_dependencies(const Keyword& keyword);
  Clauses exactly_one(const Keyword& keyword, const Clauses& so_far);
  Clauses not_exactly_one(const Keyword& keyword);
  Clauses without(Clauses clauses, const Json& schema);

  Clauses both(const Clauses& a, const Clauses& b);
  Clauses either(Clauses a, const Clauses& b);

  const Document& document_;
  Lookups& lookups_;
  Budget& budget_;
  std::map<Term, Clauses> expansions_;
  Terms open_;  ///< Those that are being expanded.
};

}  // namespace tandem::grammar
