#include "coordinator/grammar/schema/rules.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <ranges>
#include <set>
#include <utility>

#include "coordinator/grammar/schema/logic.hpp"

namespace tandem::grammar {

/// Makes the options for each set of terms and the rules for each clause once, so what a schema shares stays shared.
class RuleBuilder {
 public:
  RuleBuilder(Schema& schema, const Document& document, Budget& budget)
      : schema_(schema),
        document_(document),
        budget_(budget),
        lookups_(document, budget),
        logic_(document, lookups_, budget) {}

  void build() {
    options_for({{&document_.root()}});
    for (std::size_t next = 0; next < terms_.size(); ++next) {
      std::vector<const Rule*>& rules = schema_.options_[next].rules;
      for (Clause& clause : logic_.clauses_of(*terms_[next])) {
        const std::vector<const Rule*>& more = rules_for(std::move(clause));
        rules.insert(rules.end(), more.begin(), more.end());
      }
      std::ranges::sort(rules);
      rules.erase(std::unique(rules.begin(), rules.end()), rules.end());
    }
    drop_unsatisfiable();
    for (std::size_t next = 0; next < schema_.rules_.size(); ++next) {
      if (Rule& rule = schema_.rules_[next]; satisfiable_.contains(&rule)) finish(rule);
    }
  }

 private:
  static constexpr std::size_t kStepsPerEntry = 20;

  /// Its rules are filled in later, which ends recursion.
  const Options* options_for(Terms terms) {
    budget_.spend(kStepsPerEntry * (1 + terms.size()));
    std::erase_if(terms, [](const Term& term) { return term.kind == Term::Kind::kFits && is_trivial(*term.json); });
    std::ranges::sort(terms);
    terms.erase(std::unique(terms.begin(), terms.end()), terms.end());
    const auto [place, is_new] = options_.try_emplace(std::move(terms));
    if (is_new) {
      place->second = &schema_.options_.emplace_back();
      terms_.push_back(&place->first);
    }
    return place->second;
  }

  Rule& add_rule(Rule rule) {
    budget_.spend(sizeof(Rule) / 4 + 2 * rule.excluded.size());
    return schema_.rules_.emplace_back(std::move(rule));
  }

  const std::vector<const Rule*>& rules_for(Clause key) {
    key.evaluators.clear();
    const auto [place, is_new] = rules_.try_emplace(std::move(key));
    auto& [clause, rules] = *place;
    for (const Type type : {kNull, kFalse, kTrue, kNumber, kString, kArray, kObject}) {
      if (!is_new || (clause.types & type) == 0) continue;
      if (type <= kTrue && !is_among_values(clause, type)) continue;
      Rule rule{.type = type, .excluded = clause.excluded};
      if (type == kNumber) rule.number = number_rule(clause);
      if (type == kString) rule.string = string_rule(clause);
      if (type == kArray) rule.array = array_rule(clause);
      if (type == kObject) rule.object = object_rule(clause);
      rules.push_back(&add_rule(std::move(rule)));
    }
    return rules;
  }

  // ---- Numbers and strings ----

  bool is_among_values(const Clause& clause, Digest value) {
    budget_.spend(kStepsPerEntry * (1 + clause.enums.size()));
    const auto has_it = [&](Values values) { return std::ranges::binary_search(lookups_.digests(values), value); };
    return std::ranges::all_of(clause.enums, has_it) && !std::ranges::binary_search(clause.excluded, value);
  }

  /// For a clause that has enums.
  std::vector<const Json*> choices(const Clause& clause, Type type) {
    std::vector<const Json*> found;
    for (const Json& value : std::span(clause.enums[0].first, clause.enums[0].count)) {
      budget_.spend(1 + (value.is_string() ? value.get_ref<const std::string&>().size() : 0));
      if (type_of(value) == type && is_among_values(clause, digest_of(value))) found.push_back(&value);
    }
    return found;
  }

  NumberRule number_rule(const Clause& clause) {
    if (clause.enums.empty()) return {clause, std::nullopt};
    std::vector<Number> numbers;
    for (const Json* value : choices(clause, kNumber)) numbers.push_back(value->get<Number>());
    return {clause, std::move(numbers)};
  }

  /// Whether a string fits the clause. A listed string need not have its format.
  bool admits(const Clause& clause, std::string_view text) {
    budget_.spend(kStepsPerEntry + text.size());
    const auto characters = std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xC0U) != 0x80; });
    return (clause.types & kString) != 0 && clause.length.contains(static_cast<int>(characters)) &&
           is_among_values(clause, digest_of_string(text)) && lookups_.automaton(clause.patterns)->accepts(text);
  }

  std::vector<std::string_view> listed_strings(const Clause& clause) {
    std::vector<std::string_view> words;
    for (const Json* value : choices(clause, kString)) words.emplace_back(value->get_ref<const std::string&>());
    std::erase_if(words, [&](std::string_view word) { return !admits(clause, word); });
    return words;
  }

  /// A format gives way to a pattern or a length that contradicts it, as zod's pattern for a time without a zone does.
  StringRule string_rule(const Clause& clause) {
    if (!clause.enums.empty())
      return {std::make_shared<Automaton>(Automaton::of_words(listed_strings(clause), budget_))};
    std::vector<Pattern> patterns = clause.patterns;
    patterns.insert(patterns.end(), clause.formats.begin(), clause.formats.end());
    // An automaton that counts up to the least length never leads to a string that must end too early.
    const int counted = patterns.empty() ? 0 : clause.length.least;
    const StringRule rule{lookups_.automaton(patterns, counted), clause.length};
    if (rule.is_satisfiable() || clause.formats.empty()) return rule;
    return {lookups_.automaton(clause.patterns, clause.patterns.empty() ? 0 : counted), clause.length};
  }

  // ---- Arrays ----

  ArrayRule array_rule(const Clause& clause) {
    if (clause.contains.size() > 1)
      document_.give_up(*clause.contains[1].term.json, "an array can have only one contains");
    ArrayRule rule{.count = clause.item_count, .unique = clause.unique_items};
    int last_position = 0;
    for (const Clause::Items& items : clause.items) {
      last_position = std::max(last_position, items.positions.least + (items.positions.most < kUnbounded ? 1 : 0));
    }
    for (int position = 0; position <= last_position; ++position) {
      budget_.spend(clause.items.size());
      Terms plain = clause.item_terms(position);
      Terms counted = {{&false_schema()}};
      if (!clause.contains.empty()) {
        const auto& [matches, term] = clause.contains[0];
        rule.counted = matches;
        counted = plain;
        counted.push_back(term);
        const Term opposite{term.json, term.kind == Term::Kind::kFits ? Term::Kind::kFails : Term::Kind::kFits};
        if (matches.most < kUnbounded) plain.push_back(opposite);
      }
      rule.items.push_back({options_for(std::move(plain)), options_for(std::move(counted))});
    }
    return rule;
  }

  // ---- Objects ----

  ObjectRule object_rule(const Clause& clause) {
    const Clauses name_clauses = logic_.clauses_of(clause.names);
    const std::vector<std::string_view> patterns = lookups_.name_patterns(clause);
    ObjectRule rule{.required_count = static_cast<int>(clause.required.size()), .count = clause.member_count};
    rule.others_are_unasked = !clause.member_schemas.empty() && clause.other_members.empty() && patterns.empty();
    std::vector<Digest> named;
    for (const std::string_view name : declared_names(clause, name_clauses)) {
      const bool is_legal = std::ranges::any_of(name_clauses, [&](const Clause& each) { return admits(each, name); });
      const Options* value = options_for(is_legal ? lookups_.member_terms(clause, name) : Terms{{&false_schema()}});
      rule.members.push_back({name, value, std::ranges::binary_search(clause.required, name)});
      named.push_back(digest_of_string(name));
    }
    for (Clause names : name_clauses) {
      if ((names.types & kString) == 0 || !names.enums.empty()) continue;
      names.add({.excluded = named});
      add_other_names(rule, clause, names, patterns, {});
    }
    return rule;
  }

  std::set<std::string_view> declared_names(const Clause& clause, const Clauses& name_clauses) {
    std::set<std::string_view> names(clause.required.begin(), clause.required.end());
    for (const auto& [name, term] : clause.members) names.insert(name);
    for (const Json* schema : clause.member_schemas) {
      const Json* properties = find_keyword(*schema, "properties");
      if (properties == nullptr || !properties->is_object()) continue;
      for (const auto& [name, value] : properties->get_ref<const Json::object_t&>()) names.insert(name);
    }
    for (const Clause& each : name_clauses) {
      if (each.enums.empty()) continue;
      for (const std::string_view name : listed_strings(each)) names.insert(name);
    }
    return names;
  }

  /// Adds a rule for each combination of the `undecided` patterns that some of the `names` match.
  void add_other_names(ObjectRule& rule, const Clause& clause, const Clause& names,
                       std::span<const std::string_view> undecided, std::vector<std::string_view> matched) {
    constexpr std::size_t kMaxNamePatterns = 64;
    if (undecided.size() > kMaxNamePatterns) throw Unenforceable("an object has more than 64 patternProperties");
    StringRule string = string_rule(names);
    if (string.automaton->is_empty()) return;
    if (undecided.empty()) {
      const Member member{.value = options_for(lookups_.unnamed_member_terms(clause, matched))};
      return rule.other_names.push_back(
          &add_rule({.type = kString, .excluded = names.excluded, .string = std::move(string), .named = {member}}));
    }
    for (const bool matches : {false, true}) {
      budget_.spend(names.weight());
      Clause narrower = names;
      narrower.add({.patterns = {{undecided[0], matches}}});
      if (matches) matched.push_back(undecided[0]);
      add_other_names(rule, clause, narrower, undecided.subspan(1), matched);
    }
  }

  // ---- Dropping what no value satisfies, so that no reply is led there ----

  bool is_satisfiable(const Options* options) {
    budget_.spend(1 + options->rules.size());
    return std::ranges::any_of(options->rules, [&](const Rule* rule) { return satisfiable_.contains(rule); });
  }

  bool is_satisfiable(const ArrayRule& array) {
    bool can_count = array.counted.least == 0;
    for (int position = 0; position < std::ssize(array.items) && position < array.count.most; ++position) {
      const bool counts = array.counted.most > 0 && is_satisfiable(array.items[position].counted);
      can_count |= counts;
      if (!counts && !is_satisfiable(array.items[position].plain)) return can_count && position >= array.count.least;
    }
    return can_count && array.counted.least <= std::min(array.counted.most, array.count.most);
  }

  bool is_satisfiable(const ObjectRule& object) {
    int possible = 0;
    for (const Member& member : object.members) {
      const bool is_possible = is_satisfiable(member.value);
      if (member.is_required && !is_possible) return false;
      possible += is_possible ? 1 : 0;
    }
    const auto is_open = [&](const Rule* names) { return is_satisfiable(names->named[0].value); };
    return object.required_count <= object.count.most &&
           (possible >= object.count.least || std::ranges::any_of(object.other_names, is_open));
  }

  bool is_satisfiable(const Rule& rule) {
    budget_.spend(kStepsPerEntry);
    if (rule.type == kNumber)
      return rule.number.admits_between(0, HUGE_VALL, {}) || rule.number.admits_between(0, -HUGE_VALL, {});
    if (rule.type == kString) return rule.string.is_satisfiable();
    return rule.type == kArray ? is_satisfiable(rule.array) : rule.type != kObject || is_satisfiable(rule.object);
  }

  /// A rule's parts were mostly made after it, so going backwards needs few passes.
  void drop_unsatisfiable() {
    for (bool found = true; std::exchange(found, false);) {
      budget_.spend(schema_.rules_.size());
      for (const Rule& rule : std::views::reverse(schema_.rules_)) {
        if (!satisfiable_.contains(&rule) && is_satisfiable(rule)) found = satisfiable_.insert(&rule).second;
      }
    }
    for (Options& options : schema_.options_) {
      std::erase_if(options.rules, [&](const Rule* rule) { return !satisfiable_.contains(rule); });
    }
  }

  void finish(Rule& rule) {
    for (int position = 0; position < std::ssize(rule.array.items); ++position) {
      const auto& [plain, counted] = rule.array.items[position];
      if (plain->rules.empty() && counted->rules.empty())
        rule.array.count.most = std::min(rule.array.count.most, position);
    }
    if (rule.type != kObject) return;
    ObjectRule& object = rule.object;
    std::erase_if(object.other_names, [&](const Rule* names) {
      return !satisfiable_.contains(names) || names->named[0].value->rules.empty();
    });
    std::vector<Member> members = std::move(object.members);
    std::erase_if(members, [](const Member& member) { return member.value->rules.empty(); });
    object.any_name = name_rule(members);
    std::erase_if(members, [](const Member& member) { return !member.is_required; });
    if (object.count.most < kUnbounded) object.required_name = name_rule(members);
  }

  const Rule* name_rule(const std::vector<Member>& members) {
    std::vector<std::string_view> words;
    for (const Member& member : members) words.push_back(member.name);
    const auto automaton = std::make_shared<Automaton>(Automaton::of_words(words, budget_));
    return &add_rule({.type = kString, .string = {automaton}, .named = members});
  }

  Schema& schema_;
  const Document& document_;
  Budget& budget_;
  Lookups lookups_;
  Logic logic_;
  std::map<Terms, const Options*> options_;
  std::vector<const Terms*> terms_;  ///< Of each of the schema's options.
  std::map<Clause, std::vector<const Rule*>> rules_;
  std::set<const Rule*> satisfiable_;
};

std::size_t Schema::alternatives() const {
  std::size_t count = 0;
  for (const Options& options : options_) {
    unsigned types = 0;
    for (const Rule* rule : options.rules)
      count += (std::exchange(types, types | rule->type) & rule->type) != 0 ? 1 : 0;
  }
  return count;
}

Schema::Schema(std::string_view text, Budget& budget, std::vector<std::string>* omissions) {
  const Document document(text, budget, omissions);
  RuleBuilder(*this, document, budget).build();
  if (root().rules.empty()) throw Unenforceable("no value fits it");
}

}  // namespace tandem::grammar
