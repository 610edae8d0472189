#include "coordinator/grammar/schema/logic.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

namespace tandem::grammar {
namespace {

constexpr std::size_t kMaxClauses = 4096;
constexpr std::size_t kMaxOpenTerms = 128;
/// With more options, what one of them evaluates does not count for another, which is stricter than the standard.
constexpr std::size_t kMaxJointOptions = 4;

const Clauses& anything() {
  static const Clauses clauses(1);
  return clauses;
}

void limit_alternatives(const Clauses& clauses) {
  if (clauses.size() > kMaxClauses)
    throw Unenforceable(fmt::format("a value has more than {} alternatives", kMaxClauses));
}

/// These need all the other keywords of their schema, so they come last and in this order.
constexpr std::array<std::string_view, 3> kLastKeywords = {"oneOf", "unevaluatedItems", "unevaluatedProperties"};

}  // namespace

Clauses Logic::clauses_of(const Terms& terms) {
  Clauses clauses = anything();
  for (const Term& term : terms) clauses = both(clauses, expand(term));
  return clauses;
}

const Clauses& Logic::expand(const Json& schema, bool negated) {
  return expand({&schema, negated ? Term::Kind::kFails : Term::Kind::kFits});
}

const Clauses& Logic::expand(Term term) {
  if (const auto known = expansions_.find(term); known != expansions_.end()) return known->second;
  if (term.kind == Term::Kind::kEquals) return expansions_[term] = {clause_of_constant(*term.json)};
  if (std::ranges::count(open_, term.json, &Term::json) > 0) throw UnenforceableKeyword("a $ref leads back to itself");
  if (open_.size() == kMaxOpenTerms) throw Unenforceable("its references and combinations nest too deeply");
  open_.push_back(term);
  Clauses clauses = expand_schema(*term.json, term.kind == Term::Kind::kFails);
  open_.pop_back();
  std::sort(clauses.begin(), clauses.end());  // Unions that share options would repeat them exponentially.
  clauses.erase(std::unique(clauses.begin(), clauses.end()), clauses.end());
  return expansions_[term] = std::move(clauses);
}

/// A value fits a schema if it satisfies every keyword, and fails it if it fails any.
Clauses Logic::expand_schema(const Json& schema, bool negated) {
  if (schema.is_boolean()) return schema == negated ? Clauses() : anything();
  if (!schema.is_object()) {
    document_.give_up(schema, "a schema must be an object or a boolean");
    return anything();
  }
  Clauses clauses = negated ? Clauses() : anything();
  const auto add = [&](std::string_view name) {
    const Json* value = find_keyword(schema, name);
    try {
      if (value != nullptr) clauses = apply({schema, name, *value, negated}, clauses);
    } catch (const UnenforceableKeyword& error) {
      document_.give_up(schema, error.what());
      if (negated) clauses = anything();
    }
  };
  for (const auto& [name, value] : schema.get_ref<const Json::object_t&>()) {
    if (std::ranges::count(kLastKeywords, name) == 0) add(name);
  }
  std::ranges::for_each(kLastKeywords, add);

  if (const Json* nullable = find_keyword(schema, "nullable"); nullable != nullptr && *nullable == true) {
    clauses = negated ? both(clauses, {{.types = kAnyType & ~kNull}}) : either(std::move(clauses), {{.types = kNull}});
  }
  if (negated) {
    for (Clause& clause : clauses) clause.evaluators.clear();
  }
  return clauses;
}

Clauses Logic::apply(const Keyword& keyword, const Clauses& so_far) {
  for (const Clause& clause : so_far) budget_.spend(clause.weight());
  if (keyword.name == "oneOf" && !keyword.negated) return exactly_one(keyword, so_far);
  if (keyword.name == "unevaluatedItems" || keyword.name == "unevaluatedProperties") {
    if (keyword.negated && !is_trivial(keyword.value)) keyword.refuse_negation();
    Clauses clauses = so_far;
    if (!keyword.negated) std::ranges::for_each(clauses, [&](Clause& clause) { add_unevaluated(clause, keyword); });
    return clauses;
  }
  const std::optional<Clauses> clauses = read_keyword(keyword);
  if (!clauses) return so_far;
  return keyword.negated ? either(so_far, both(anything(), *clauses)) : both(so_far, *clauses);
}

std::optional<Clauses> Logic::read_keyword(const Keyword& keyword) {
  const std::string_view name = keyword.name;
  if (name == "$ref" || name == "$dynamicRef") return expand(document_.resolve(keyword.value), keyword.negated);
  if (name == "$recursiveRef") throw UnenforceableKeyword("$recursiveRef is not supported; use $ref");
  if (name == "not") return expand(keyword.value, !keyword.negated);
  if (name == "allOf" || name == "anyOf") return read_list(keyword, (name == "allOf") != keyword.negated);
  if (name == "oneOf") return not_exactly_one(keyword);
  if (name == "if") return read_condition(keyword);
  if (name == "dependencies" || name == "dependentRequired" || name == "dependentSchemas")
    return read_dependencies(keyword);
  return read_assertion(keyword, lookups_);
}

Clauses Logic::read_list(const Keyword& keyword, bool needs_all) {
  keyword.expect(keyword.value.is_array(), "an array");
  const bool counts_jointly =
      document_.has_unevaluated() && !keyword.negated && keyword.value.size() <= kMaxJointOptions;
  Clauses clauses = needs_all ? anything() : Clauses();
  for (const Json& part : keyword.value) {
    const Clauses& more = expand(part, keyword.negated);
    if (!needs_all && counts_jointly) clauses = either(both(clauses, more), clauses);
    clauses = needs_all ? both(clauses, more) : either(std::move(clauses), more);
  }
  return clauses;
}

Clauses Logic::read_condition(const Keyword& keyword) {
  const auto branch = [&](std::string_view name, bool condition_fails) {
    const Json* schema = find_keyword(keyword.schema, name);
    if (schema == nullptr && keyword.negated) return Clauses();
    return both(expand(keyword.value, condition_fails),
                schema != nullptr ? expand(*schema, keyword.negated) : anything());
  };
  return either(branch("then", false), branch("else", true));
}

/// Each entry says that a member is absent, or else that something holds.
Clauses Logic::read_dependencies(const Keyword& keyword) {
  keyword.expect(keyword.value.is_object(), "an object");
  Clauses clauses = keyword.negated ? Clauses() : anything();
  for (const auto& [name, entry] : keyword.value.get_ref<const Json::object_t&>()) {
    const Clauses present =
        both({{.types = kObject, .required = {name}}},
             entry.is_array() ? *read_assertion({keyword.schema, "required", entry, keyword.negated}, lookups_)
                              : expand(entry, keyword.negated));
    const Clauses absent = {{.members = {{name, {&false_schema()}}}}};
    clauses = keyword.negated ? either(std::move(clauses), present) : both(clauses, either(absent, present));
  }
  return clauses;
}

/// OpenAPI's discriminator must be present even if it has a default, which keeps such options apart.
Clauses Logic::exactly_one(const Keyword& keyword, const Clauses& so_far) {
  keyword.expect(keyword.value.is_array(), "an array");
  Clause tagged;
  if (const Json* discriminator = find_keyword(keyword.schema, "discriminator")) {
    const Json* tag = find_keyword(*discriminator, "propertyName");
    if (tag != nullptr && tag->is_string()) tagged.required = {tag->get_ref<const std::string&>()};
  }
  const Clauses common = both(so_far, {tagged});
  Clauses clauses;
  for (const Json& option : keyword.value) {
    Clauses only_this = both(common, expand(option, false));
    for (const Json& other : keyword.value) {
      if (&other != &option) only_this = without(std::move(only_this), other);
    }
    clauses = either(std::move(clauses), only_this);
  }
  return clauses;
}

Clauses Logic::not_exactly_one(const Keyword& keyword) {
  Clauses clauses = read_list(keyword, true);
  Clauses earlier;
  for (const Json& option : keyword.value) {
    clauses = either(std::move(clauses), both(earlier, expand(option, false)));
    earlier = either(std::move(earlier), expand(option, false));
  }
  return clauses;
}

/// Negating a schema multiplies the clauses, so it is done only for those that may overlap it.
Clauses Logic::without(Clauses clauses, const Json& schema) {
  budget_.spend(1);
  const Clauses& unwanted = expand(schema, false);
  const auto overlapping = std::partition(clauses.begin(), clauses.end(), [&](const Clause& clause) {
    return std::ranges::all_of(unwanted, [&](const Clause& other) { return lookups_.are_disjoint(clause, other); });
  });
  if (overlapping == clauses.end()) return clauses;
  Clauses narrowed = both({overlapping, clauses.end()}, expand(schema, true));
  std::erase_if(narrowed, [&](const Clause& clause) { return lookups_.are_disjoint(clause, {}); });
  clauses.erase(overlapping, clauses.end());
  return either(std::move(clauses), narrowed);
}

Clauses Logic::both(const Clauses& a, const Clauses& b) {
  Clauses clauses;
  for (const Clause& first : a) {
    for (const Clause& second : b) {
      budget_.spend(first.weight() + second.weight());
      clauses.emplace_back(first).add(second);
      if (clauses.back().types == 0) clauses.pop_back();
      limit_alternatives(clauses);
    }
  }
  return clauses;
}

Clauses Logic::either(Clauses a, const Clauses& b) {
  for (const Clause& clause : b) budget_.spend(a.emplace_back(clause).weight());
  limit_alternatives(a);
  return a;
}

}  // namespace tandem::grammar
