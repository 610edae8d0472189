#include "coordinator/grammar/schema/keywords.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "coordinator/grammar/schema/formats.hpp"

namespace tandem::grammar {
namespace {

/// A value of another type satisfies the keyword, so the negation also asserts the type.
Clause about(unsigned type, const Keyword& keyword) { return {.types = keyword.negated ? type : kAnyType}; }

Term term_for(const Json& schema, const Keyword& keyword) {
  return {&schema, keyword.negated ? Term::Kind::kFails : Term::Kind::kFits};
}

int read_count(const Keyword& keyword) {
  const Number count = keyword.value.is_number() ? keyword.value.get<Number>() : -1;
  keyword.expect(count >= 0 && count == std::floor(count), "a count");
  return static_cast<int>(std::min<Number>(count, kUnbounded - 1));
}

// ---- Any type ----

Clauses read_type(const Keyword& keyword, Lookups& /*lookups*/) {
  unsigned types = 0;
  bool has_fractions = false;
  for (const Json& name : keyword.value) {  // A lone value iterates as a list of one.
    if (types_named(name) == 0) throw UnenforceableKeyword(fmt::format("{:.100} is not a type", name.dump()));
    types |= types_named(name);
    has_fractions |= name == "number";
  }
  Clause clause{.types = keyword.negated ? kAnyType & ~types : types};
  if ((types & kNumber) != 0 && !has_fractions) {
    clause.types |= kNumber;
    (keyword.negated ? clause.not_multiple_of : clause.multiple_of).push_back(1);
  }
  return {clause};
}

Clauses read_values(const Keyword& keyword, Lookups& lookups) {
  keyword.expect(keyword.name == "const" || keyword.value.is_array(), "an array");
  const Values values = keyword.name == "const"
                            ? Values{&keyword.value, 1}
                            : Values{keyword.value.get_ref<const Json::array_t&>().data(), keyword.value.size()};
  if (keyword.negated) return {{.excluded = lookups.digests(values)}};
  Clauses clauses = {{.types = 0, .enums = {values}}};
  for (const Json& value : std::span(values.first, values.count)) {
    if (value.is_structured()) clauses.push_back(clause_of_constant(value));
    clauses[0].types |= type_of(value) & ~(kArray | kObject);
  }
  return clauses;
}

/// For minLength, maxItems and their like.
template <Type kType, Counts Clause::* kCounts>
Clauses read_count_bound(const Keyword& keyword, Lookups& /*lookups*/) {
  Clause clause = about(kType, keyword);
  const int count = read_count(keyword);
  const int beyond = keyword.negated ? 1 : 0;
  if (keyword.name.starts_with("min") != keyword.negated) {
    (clause.*kCounts).least = count + beyond;
  } else {
    (clause.*kCounts).most = count - beyond;
  }
  return {clause};
}

// ---- Numbers and strings ----

/// In draft 4 and OpenAPI 3.0, exclusiveMinimum is a boolean that qualifies minimum.
Clauses read_number_bound(const Keyword& keyword, Lookups& /*lookups*/) {
  const bool is_minimum = keyword.name.ends_with("inimum");
  bool exclusive = keyword.name.starts_with("exclusive");
  if (exclusive && keyword.value.is_boolean()) return Clauses(keyword.negated ? 0 : 1);
  keyword.expect(keyword.value.is_number(), "a number");
  const Json* qualifier = find_keyword(keyword.schema, is_minimum ? "exclusiveMinimum" : "exclusiveMaximum");
  exclusive |= qualifier != nullptr && *qualifier == true;
  Clause clause = about(kNumber, keyword);
  (is_minimum != keyword.negated ? clause.minimum : clause.maximum) = keyword.value.get<Number>();
  if (exclusive != keyword.negated) clause.excluded = {digest_of(keyword.value)};
  return {clause};
}

Clauses read_multiple(const Keyword& keyword, Lookups& /*lookups*/) {
  constexpr Number kFinest = 1e-15L;
  keyword.expect(keyword.value.is_number() && keyword.value.get<Number>() > kFinest, "a number above 1e-15");
  Clause clause = about(kNumber, keyword);
  (keyword.negated ? clause.not_multiple_of : clause.multiple_of).push_back(keyword.value.get<Number>());
  return {clause};
}

Clauses read_pattern(const Keyword& keyword, Lookups& lookups) {
  keyword.expect(keyword.value.is_string(), "a string");
  const std::string_view pattern = keyword.value.get_ref<const std::string&>();
  lookups.automaton({{pattern}});  // A fault in it is reported at this place.
  Clause clause = about(kString, keyword);
  clause.patterns = {{pattern, !keyword.negated}};
  return {clause};
}

Clauses read_format(const Keyword& keyword, Lookups& /*lookups*/) {
  keyword.expect(keyword.value.is_string(), "a string");
  const std::string_view pattern = format_pattern(keyword.value.get_ref<const std::string&>());
  if (pattern.empty()) return Clauses(keyword.negated ? 0 : 1);
  Clause clause = about(kString, keyword);
  (keyword.negated ? clause.patterns : clause.formats) = {{pattern, !keyword.negated}};
  return {clause};
}

// ---- Arrays ----

/// Before draft 2020-12, prefixItems and items were called items and additionalItems.
const Json* find_tuple(const Json& schema) {
  const Json* tuple = find_keyword(schema, "prefixItems");
  if (tuple == nullptr) tuple = find_keyword(schema, "items");
  return tuple != nullptr && tuple->is_array() ? tuple : nullptr;
}

const Json* find_later_items(const Json& schema) {
  const Json* items = find_keyword(schema, "items");
  return items != nullptr && items->is_array() ? find_keyword(schema, "additionalItems") : items;
}

int tuple_size(const Json& schema) {
  return find_tuple(schema) != nullptr ? static_cast<int>(find_tuple(schema)->size()) : 0;
}

Clauses read_items(const Keyword& keyword, Lookups& /*lookups*/) {
  Clauses clauses(keyword.negated ? 0 : 1);
  if (&keyword.value == find_tuple(keyword.schema)) {
    for (int position = 0; position < std::ssize(keyword.value); ++position) {
      if (keyword.negated) clauses.push_back({.types = kArray, .item_count = {.least = position + 1}});
      clauses.back().items.push_back({{position, position}, term_for(keyword.value[position], keyword)});
    }
  } else if (&keyword.value != find_later_items(keyword.schema) || is_trivial(keyword.value)) {
    keyword.expect(keyword.name != "prefixItems", "an array");
  } else if (!keyword.negated) {
    clauses[0].items = {{{.least = tuple_size(keyword.schema)}, {&keyword.value}}};
  } else if (keyword.value == false) {
    clauses.push_back({.types = kArray, .item_count = {.least = tuple_size(keyword.schema) + 1}});
  } else {
    if (tuple_size(keyword.schema) > 0) keyword.refuse_negation();
    clauses.push_back({.types = kArray, .contains = {{{.least = 1}, term_for(keyword.value, keyword)}}});
  }
  if (!keyword.negated) clauses[0].evaluators = {&keyword.schema};
  return clauses;
}

Clauses read_contains(const Keyword& keyword, Lookups& /*lookups*/) {
  const auto bound = [&](std::string_view name, int absent) {
    const Json* value = find_keyword(keyword.schema, name);
    return value != nullptr ? read_count({keyword.schema, name, *value}) : absent;
  };
  const Counts matches{bound("minContains", 1), bound("maxContains", kUnbounded)};
  Clauses clauses;
  const auto add = [&](Counts counts) {
    clauses.emplace_back(about(kArray, keyword)).contains = {{counts, {&keyword.value}}};
  };
  if (!keyword.negated) add(matches);
  if (keyword.negated && matches.least > 0) add({.most = matches.least - 1});
  if (keyword.negated && matches.most < kUnbounded) add({.least = matches.most + 1});
  return clauses;
}

Clauses read_unique_items(const Keyword& keyword, Lookups& /*lookups*/) {
  keyword.expect(keyword.value.is_boolean(), "a boolean");
  if (!keyword.negated) return {{.unique_items = keyword.value == true}};
  if (keyword.value == true) keyword.refuse_negation();
  return {};
}

// ---- Objects ----

Clauses read_required(const Keyword& keyword, Lookups& /*lookups*/) {
  Clauses clauses(keyword.negated ? 0 : 1);
  for (const Json& entry : keyword.value) {
    keyword.expect(keyword.value.is_array() && entry.is_string(), "an array of names");
    const std::string_view name = entry.get_ref<const std::string&>();
    if (keyword.negated) {
      clauses.push_back({.types = kObject, .members = {{name, {&false_schema()}}}});
    } else {
      clauses[0].required.push_back(name);
    }
  }
  return clauses;
}

Clauses read_properties(const Keyword& keyword, Lookups& lookups) {
  keyword.expect(keyword.value.is_object(), "an object");
  Clauses clauses;
  for (const auto& [name, schema] : keyword.value.get_ref<const Json::object_t&>()) {
    if (keyword.name == "patternProperties") {
      if (keyword.negated && !is_trivial(schema)) keyword.refuse_negation();
      lookups.automaton({{name}});
    } else if (keyword.negated && !is_trivial(schema)) {
      clauses.push_back({.types = kObject, .required = {name}, .members = {{name, term_for(schema, keyword)}}});
    }
  }
  if (!keyword.negated) clauses.push_back({.member_schemas = {&keyword.schema}, .evaluators = {&keyword.schema}});
  return clauses;
}

Clauses read_additional_properties(const Keyword& keyword, Lookups& /*lookups*/) {
  if (!keyword.negated)
    return {{.other_members = {{{&keyword.schema}, {&keyword.value}}}, .evaluators = {&keyword.schema}}};
  if (!is_trivial(keyword.value)) keyword.refuse_negation();
  return {};
}

Clauses read_property_names(const Keyword& keyword, Lookups& /*lookups*/) {
  if (!keyword.negated) return {{.names = {{&keyword.value}}}};
  if (!is_trivial(keyword.value)) keyword.refuse_negation();
  return {};
}

}  // namespace

void Keyword::expect(bool is_right, std::string_view kind) const {
  if (!is_right) throw UnenforceableKeyword(fmt::format("{} must be {}", name, kind));
}

void Keyword::refuse_negation() const {
  throw UnenforceableKeyword(
      fmt::format("{} is not supported within not, within if, or in options of oneOf that overlap; try anyOf", name));
}

std::optional<Clauses> read_assertion(const Keyword& keyword, Lookups& lookups) {
  static const std::map<std::string_view, Clauses (*)(const Keyword&, Lookups&)> readers = {
      {"type", read_type},
      {"enum", read_values},
      {"const", read_values},
      {"minimum", read_number_bound},
      {"maximum", read_number_bound},
      {"exclusiveMinimum", read_number_bound},
      {"exclusiveMaximum", read_number_bound},
      {"multipleOf", read_multiple},
      {"minLength", read_count_bound<kString, &Clause::length>},
      {"maxLength", read_count_bound<kString, &Clause::length>},
      {"pattern", read_pattern},
      {"format", read_format},
      {"minItems", read_count_bound<kArray, &Clause::item_count>},
      {"maxItems", read_count_bound<kArray, &Clause::item_count>},
      {"prefixItems", read_items},
      {"items", read_items},
      {"additionalItems", read_items},
      {"contains", read_contains},
      {"uniqueItems", read_unique_items},
      {"minProperties", read_count_bound<kObject, &Clause::member_count>},
      {"maxProperties", read_count_bound<kObject, &Clause::member_count>},
      {"required", read_required},
      {"properties", read_properties},
      {"patternProperties", read_properties},
      {"additionalProperties", read_additional_properties},
      {"propertyNames", read_property_names}};
  const auto reader = readers.find(keyword.name);
  if (reader == readers.end()) return std::nullopt;
  return reader->second(keyword, lookups);
}

Clause clause_of_constant(const Json& value) {
  Clause clause{.types = type_of(value)};
  if (!value.is_structured()) {
    clause.enums = {{&value, 1}};
    return clause;
  }
  const int size = static_cast<int>(value.size());
  (value.is_array() ? clause.item_count : clause.member_count) = {size, size};
  for (auto part = value.begin(); part != value.end(); ++part) {
    const Term term{&*part, Term::Kind::kEquals};
    if (value.is_array()) {
      const int position = static_cast<int>(clause.items.size());
      clause.items.push_back({{position, position}, term});
    } else {
      clause.required.push_back(part.key());
      clause.members.emplace_back(part.key(), term);
    }
  }
  return clause;
}

/// Items that only `contains` has evaluated count as unevaluated, which is stricter than the standard.
void add_unevaluated(Clause& clause, const Keyword& keyword) {
  const bool for_items = keyword.name == "unevaluatedItems";
  int evaluated_items = 0;
  bool all_evaluated = false;
  for (const Json* schema : clause.evaluators) {
    evaluated_items = std::max(evaluated_items, tuple_size(*schema));
    const Json* rest = for_items ? find_later_items(*schema) : find_keyword(*schema, "additionalProperties");
    all_evaluated |= rest != nullptr || (schema != &keyword.schema && find_keyword(*schema, keyword.name) != nullptr);
  }
  Clause more{.evaluators = {&keyword.schema}};
  if (!all_evaluated && for_items) more.items = {{{.least = evaluated_items}, {&keyword.value}}};
  if (!all_evaluated && !for_items) more.other_members = {{clause.evaluators, {&keyword.value}}};
  clause.add(more);
}

const Json& false_schema() {
  static const Json schema = false;
  return schema;
}

bool is_trivial(const Json& schema) { return schema == true || (schema.is_object() && schema.empty()); }

}  // namespace tandem::grammar
