#include "coordinator/grammar/schema/lookups.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace tandem::grammar {
namespace {

constexpr std::size_t kStepsPerLookup = 10;
constexpr int kMaxOutlineDepth = 6;

const Json::object_t& members_of(const Json& schema, std::string_view keyword) {
  static const Json::object_t none;
  const Json* value = find_keyword(schema, keyword);
  return value != nullptr && value->is_object() ? value->get_ref<const Json::object_t&>() : none;
}

}  // namespace

unsigned types_named(const Json& name) {
  static const std::map<std::string_view, unsigned> types = {
      {"null", kNull},     {"boolean", kFalse | kTrue}, {"number", kNumber}, {"integer", kNumber},
      {"string", kString}, {"array", kArray},           {"object", kObject}};
  const auto found = name.is_string() ? types.find(name.get_ref<const std::string&>()) : types.end();
  return found == types.end() ? 0 : found->second;
}

const std::shared_ptr<const Automaton>& Lookups::automaton(std::vector<Pattern> patterns, int min_length) {
  for (const Pattern& pattern : patterns) budget_.spend(kStepsPerLookup + pattern.text.size() / 16);
  std::shared_ptr<const Automaton>& automaton = automata_[{patterns, min_length}];
  if (!automaton) automaton = std::make_shared<Automaton>(Automaton::of_patterns(patterns, min_length, budget_));
  return automaton;
}

const std::vector<Digest>& Lookups::digests(Values values) {
  const auto [place, is_new] = digests_.try_emplace(values);
  if (is_new) {
    for (const Json& value : std::span(values.first, values.count)) place->second.push_back(digest_of(value));
    std::ranges::sort(place->second);
  }
  return place->second;
}

// ---- Members ----

std::vector<std::string_view> Lookups::name_patterns(const Clause& clause) {
  std::vector<std::string_view> patterns;
  for (const Json* schema : clause.member_schemas) {
    for (const auto& [pattern, value] : members_of(*schema, "patternProperties")) patterns.push_back(pattern);
  }
  budget_.spend(kStepsPerLookup * patterns.size());
  std::ranges::sort(patterns);
  patterns.erase(std::unique(patterns.begin(), patterns.end()), patterns.end());
  return patterns;
}

template <typename Matches>
Terms Lookups::terms_of_member(const Clause& clause, const std::string_view* name, const Matches& matches) {
  const auto add_terms = [&](const Json* schema, Terms& terms) {
    budget_.spend(kStepsPerLookup);
    const Json::object_t& properties = members_of(*schema, "properties");
    const auto property = name != nullptr ? properties.find(*name) : properties.end();
    if (property != properties.end()) terms.push_back({&property->second});
    for (const auto& [pattern, value] : members_of(*schema, "patternProperties")) {
      budget_.spend(kStepsPerLookup);
      if (matches(pattern)) terms.push_back({&value});
    }
  };
  Terms terms;
  for (const Json* schema : clause.member_schemas) add_terms(schema, terms);
  budget_.spend(clause.members.size());
  for (const auto& [member, term] : clause.members) {
    if (name != nullptr && member == *name) terms.push_back(term);
  }
  for (const Clause::OtherMembers& others : clause.other_members) {
    Terms covered;
    for (const Json* schema : others.covering) add_terms(schema, covered);
    if (covered.empty()) terms.push_back(others.term);
  }
  return terms;
}

Terms Lookups::member_terms(const Clause& clause, std::string_view name) {
  return terms_of_member(clause, &name, [&](std::string_view pattern) {
    budget_.spend(name.size());
    return !automaton({{pattern, false}})->accepts(name);
  });
}

Terms Lookups::unnamed_member_terms(const Clause& clause, const std::vector<std::string_view>& matched) {
  return terms_of_member(clause, nullptr,
                         [&](std::string_view pattern) { return std::ranges::count(matched, pattern) > 0; });
}

// ---- Disjoint clauses ----

bool Lookups::are_disjoint(const Clause& a, const Clause& b) {
  budget_.spend(kStepsPerLookup);
  Outline both{a.types & b.types, a.enums};
  both.enums.insert(both.enums.end(), b.enums.begin(), b.enums.end());
  if (std::max(a.minimum, b.minimum) > std::min(a.maximum, b.maximum)) both.types &= ~kNumber;
  if ((both.types & kArray) != 0) {
    const int least = std::max(a.item_count.least, b.item_count.least);
    budget_.spend(a.items.size() + b.items.size());
    const bool first_differs = least > 0 && contradict(a.item_terms(0), b.item_terms(0));
    if (first_differs || least > std::min(a.item_count.most, b.item_count.most)) both.types &= ~kArray;
  }
  if ((both.types & kObject) != 0) {
    const auto is_tag = [&](std::string_view name) {
      if (!contradict(member_terms(a, name), member_terms(b, name))) return false;
      last_tag_ = name;
      return true;
    };
    const bool same_tag = std::ranges::binary_search(a.required, last_tag_) && is_tag(last_tag_);
    if (same_tag || std::ranges::any_of(a.required, is_tag) || std::ranges::any_of(b.required, is_tag))
      both.types &= ~kObject;
  }
  return is_empty(both);
}

bool Lookups::contradict(const Terms& a, const Terms& b) {
  Outline outline;
  for (const Term& term : a) add_outline(outline, term, 0);
  for (const Term& term : b) add_outline(outline, term, 0);
  return is_empty(outline);
}

void Lookups::add_outline(Outline& outline, Term term, int depth) {
  budget_.spend(kStepsPerLookup);
  const Json& schema = *term.json;
  if (term.kind == Term::Kind::kEquals) return outline.enums.push_back({&schema, 1});
  if (schema == (term.kind == Term::Kind::kFails)) outline.types = 0;
  if (term.kind == Term::Kind::kFails || depth > kMaxOutlineDepth || schema.contains("nullable")) return;
  if (const Json* value = find_keyword(schema, "const")) outline.enums.push_back({value, 1});
  if (const Json* list = find_keyword(schema, "enum"); list != nullptr && list->is_array()) {
    outline.enums.push_back({list->get_ref<const Json::array_t&>().data(), list->size()});
  }
  if (const Json* type = find_keyword(schema, "type"); type != nullptr && types_named(*type) != 0) {
    outline.types &= types_named(*type);
  }
  if (const Json* parts = find_keyword(schema, "allOf"); parts != nullptr && parts->is_array()) {
    for (const Json& part : *parts) add_outline(outline, {&part}, depth + 1);
  }
  try {
    if (const Json* reference = find_keyword(schema, "$ref"))
      add_outline(outline, {&document_.resolve(*reference)}, depth + 1);
  } catch (const UnenforceableKeyword& error) {
    document_.give_up(schema, error.what());
  }
}

bool Lookups::is_empty(const Outline& outline) {
  if (outline.types == 0 || outline.enums.size() < 2) return outline.types == 0;
  budget_.spend(outline.enums[0].count * outline.enums.size());
  return std::ranges::none_of(digests(outline.enums[0]), [&](Digest value) {
    return std::ranges::all_of(outline.enums,
                               [&](Values other) { return std::ranges::binary_search(digests(other), value); });
  });
}

}  // namespace tandem::grammar
