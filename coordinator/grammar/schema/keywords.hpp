// The keywords that speak of a value itself, and do not combine other schemas for it.
#pragma once

#include <optional>
#include <string_view>

#include "coordinator/grammar/schema/lookups.hpp"

namespace tandem::grammar {

struct Keyword {
  const Json& schema;  ///< In which it stands.
  std::string_view name;
  const Json& value;
  bool negated = false;

  /// Throws UnenforceableKeyword unless the value `is_right`, and says that it must be `kind`.
  void expect(bool is_right, std::string_view kind) const;
  [[noreturn]] void refuse_negation() const;
};

/// The clauses of the values that satisfy the keyword, or if it is negated, of those that do not. Nothing for a keyword
/// that asserts nothing by itself. Throws UnenforceableKeyword.
std::optional<Clauses> read_assertion(const Keyword& keyword, Lookups& lookups);

/// Only `value` fits it.
Clause clause_of_constant(const Json& value);

/// Applies unevaluatedItems or unevaluatedProperties to a clause that has all else of the keyword's schema.
void add_unevaluated(Clause& clause, const Keyword& keyword);

/// The schema that nothing fits.
const Json& false_schema();
/// Whether it is `true` or `{}`.
bool is_trivial(const Json& schema);

}  // namespace tandem::grammar
