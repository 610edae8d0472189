#include "coordinator/grammar/cursor/json_cursor.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

namespace tandem::grammar {
namespace {

constexpr int kMaxValueDepth = 256;
/// Without a bound, a model that wants to say something else writes spaces forever.
constexpr int kMaxSpaces = 24;
constexpr int kMaxSpacesPerLevel = 4;

struct Literal {
  std::string_view text;
  Type type;
  bool is_python;
};
constexpr std::array<Literal, 6> kLiterals = {{{"null", kNull, false},
                                               {"false", kFalse, false},
                                               {"true", kTrue, false},
                                               {"None", kNull, true},
                                               {"False", kFalse, true},
                                               {"True", kTrue, true}}};

const DigestSet kNothingUsed;

template <typename T>
void sort_and_dedupe(std::vector<T>& list) {
  std::ranges::sort(list);
  list.erase(std::unique(list.begin(), list.end()), list.end());
}

/// Whether a value that is not `used` fits. For a container that is taken for granted.
bool has_unused_value(const Rule& rule, const DigestSet& used) {
  if (rule.type == kString) return StringPrefix().can_fit(rule, 0, used);
  if (rule.type == kNumber)
    return rule.number.admits_between(0, HUGE_VALL, used) || rule.number.admits_between(0, -HUGE_VALL, used);
  return rule.type > kString || !used.contains(rule.type);
}

}  // namespace

JsonCursor::JsonCursor(const Options& root, Spelling spelling)
    : level_(std::make_shared<Level>(Level{.expectations = {{&root}}})), spelling_(spelling) {}

JsonCursor::Level& JsonCursor::change_level() {
  const auto copy = std::make_shared<Level>(*level_);
  level_ = copy;
  return *copy;
}

bool JsonCursor::is_complete() const { return depth() == 0 && JsonCursor(*this).end_value(); }

bool JsonCursor::takes_plain_text() const {
  const auto takes_it = [&](const Candidate& each) { return string_.takes_plain_text(*each.rule, each.progress); };
  return (phase_ == Phase::kString || phase_ == Phase::kName) && std::ranges::any_of(candidates_, takes_it);
}

std::size_t JsonCursor::cost() const {
  constexpr std::size_t kNumberCost = 16;
  const std::size_t each = (phase_ == Phase::kNumber ? kNumberCost : 1) + unavailable().size() / 8;
  std::size_t count = candidates_.size();
  if (phase_ < Phase::kString) {
    count = level_->candidates.size();
    for (const Expectation& expectation : level_->expectations) count += expectation.options->rules.size();
  }
  return 1 + count * each;
}

// ---- Syntax ----

bool JsonCursor::push(char byte) {
  if (phase_ == Phase::kString || phase_ == Phase::kName) return push_string(byte);
  if (phase_ == Phase::kLiteral) {
    if (byte != literal_.front()) return false;
    literal_.remove_prefix(1);
    if (literal_.empty()) phase_ = Phase::kAfterValue;
    return true;
  }
  if (phase_ == Phase::kNumber) {
    if (number_.push(byte)) return keep_fitting_numbers();
    if (!end_value()) return false;
  }
  if (byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r') return push_space(byte);
  spaces_ = 0;
  return push_between_values(byte);
}

/// The usual layouts have one space, or a line break and an indentation.
bool JsonCursor::push_space(char byte) {
  if (spaces_ == 0) is_indenting_ = byte == '\n';
  const bool is_usual = spaces_ == 0 ? byte == ' ' || byte == '\n' : is_indenting_ && (byte == ' ' || byte == '\t');
  return depth() > 0 && ++spaces_ <= kMaxSpaces + kMaxSpacesPerLevel * depth() && (is_usual || !is_steered_);
}

bool JsonCursor::push_between_values(char byte) {
  if (phase_ == Phase::kBeforeValue) return begin_value(byte);
  if (depth() == 0) return false;
  if (phase_ == Phase::kAfterName) {
    phase_ = Phase::kBeforeValue;
    return byte == ':';
  }
  const bool in_array = level_->type == kArray;
  if (phase_ != Phase::kBeforeName && byte == (in_array ? ']' : '}')) return close();
  if (phase_ == Phase::kAfterValue) {
    phase_ = in_array ? Phase::kBeforeValue : Phase::kBeforeName;
    return byte == ',' && (in_array ? expect_item() : find_names(false));
  }
  if (in_array) return expect_item() && begin_value(byte);
  string_ = StringPrefix(byte);
  return is_quote(byte) && find_names(std::exchange(phase_, Phase::kName) == Phase::kBeforeName);
}

bool JsonCursor::is_quote(char byte) const {
  return byte == '"' || (byte == '\'' && spelling_ == Spelling::kJsonOrPython);
}

// ---- Values ----

bool JsonCursor::begin_value(char byte) {
  if (byte == '[' || byte == '{') return open(byte == '[' ? kArray : kObject);
  if (is_quote(byte)) {
    phase_ = Phase::kString;
    string_ = StringPrefix(byte);
    find_candidates(kString);
    std::erase_if(candidates_, [&](const Candidate& each) { return !has_unused_value(*each.rule, unavailable()); });
    return !candidates_.empty();
  }
  for (const Literal& literal : kLiterals) {
    const bool is_known = !literal.is_python || spelling_ == Spelling::kJsonOrPython;
    if (byte == literal.text[0] && is_known) return begin_literal(literal.text, literal.type);
  }
  phase_ = Phase::kNumber;
  number_ = NumberPrefix(is_steered_);
  if (!number_.push(byte)) return false;
  find_candidates(kNumber);
  return keep_fitting_numbers();
}

/// Its first letter tells its value.
bool JsonCursor::begin_literal(std::string_view literal, Type type) {
  find_candidates(type);
  const bool fits = finish_value(type);
  phase_ = Phase::kLiteral;
  literal_ = literal.substr(1);
  return fits;
}

void JsonCursor::find_candidates(Type type) {
  candidates_.clear();
  for (const Expectation& expectation : level_->expectations) {
    for (const Rule* rule : expectation.options->rules) {
      if (rule->type == type) candidates_.push_back({rule});
    }
  }
  sort_and_dedupe(candidates_);
}

/// The values that the name or scalar which is being written cannot have, whichever rule its container satisfies.
const DigestSet& JsonCursor::unavailable() const {
  if (level_->used.size() == 0 || phase_ == Phase::kName) return level_->used;
  const auto is_unique = [](const Candidate& each) { return each.rule->array.unique; };
  return std::ranges::all_of(level_->candidates, is_unique) ? level_->used : kNothingUsed;
}

bool JsonCursor::push_string(char byte) {
  const StringPrefix::Step step = string_.push(byte, is_steered_);
  if (step == StringPrefix::Step::kInvalid) return false;
  if (step == StringPrefix::Step::kChar) {
    for (Candidate& each : candidates_)
      each.progress = each.rule->string.automaton->next(each.progress, string_.last_char());
  }
  const bool is_closed = step == StringPrefix::Step::kClosed;
  const DigestSet& used = unavailable();
  std::erase_if(candidates_, [&](const Candidate& each) {
    if (each.progress < 0) return true;
    return !(is_closed ? string_.fits(*each.rule, each.progress, used)
                       : string_.can_fit(*each.rule, each.progress, used));
  });
  if (candidates_.empty() || !is_closed) return !candidates_.empty();
  return phase_ == Phase::kName ? finish_name() : finish_value(string_.digest());
}

bool JsonCursor::keep_fitting_numbers() {
  const DigestSet& used = unavailable();
  std::erase_if(candidates_, [&](const Candidate& each) { return !number_.can_fit(each.rule->number, used); });
  return !candidates_.empty();
}

bool JsonCursor::end_value() {
  if (phase_ != Phase::kNumber) return phase_ == Phase::kAfterValue;
  if (!number_.is_whole()) return false;
  const Number value = number_.value();
  std::erase_if(candidates_, [&](const Candidate& each) { return !each.rule->number.admits(value, kNothingUsed); });
  return finish_value(digest_of_number(value));
}

/// The candidates are the rules that the value satisfies, unless they exclude it.
bool JsonCursor::finish_value(Digest digest) {
  std::erase_if(candidates_,
                [&](const Candidate& each) { return std::ranges::binary_search(each.rule->excluded, digest); });
  const auto is_satisfied = [&](const Rule* rule) {
    return std::ranges::binary_search(candidates_, rule, {}, &Candidate::rule);
  };
  Level& level = change_level();
  level.candidates.clear();
  bool must_remember = false;
  for (const auto& [options, outcome] : std::exchange(level.expectations, {})) {
    const bool is_unique = level.type == kArray && outcome.rule->array.unique;
    if ((is_unique && level.used.contains(digest)) || std::ranges::none_of(options->rules, is_satisfied)) continue;
    level.candidates.push_back(outcome);
    must_remember |= is_unique;
  }
  sort_and_dedupe(level.candidates);
  if (must_remember) level.used.insert(digest);
  level.digest = level.type == kArray ? extend(level.digest, digest) : add_member(level.digest, level.name, digest);
  ++level.size;
  candidates_.clear();
  phase_ = Phase::kAfterValue;
  return !level.candidates.empty();
}

// ---- Containers ----

bool JsonCursor::open(Type type) {
  find_candidates(type);
  if (candidates_.empty() || depth() == kMaxValueDepth) return false;
  level_ = std::make_shared<Level>(Level{.parent = level_,
                                         .type = type,
                                         .depth = depth() + 1,
                                         .candidates = std::exchange(candidates_, {}),
                                         .digest = type});
  phase_ = Phase::kAfterOpening;
  return true;
}

bool JsonCursor::close() {
  const std::shared_ptr<const Level> closed = std::exchange(level_, level_->parent);
  candidates_ = closed->candidates;
  std::erase_if(candidates_, [&](const Candidate& each) {
    const Rule& rule = *each.rule;
    if (rule.type == kArray) return closed->size < rule.array.count.least || each.progress < rule.array.counted.least;
    return closed->size < rule.object.count.least || each.progress < rule.object.required_count;
  });
  return !candidates_.empty() && finish_value(closed->digest);
}

bool JsonCursor::expect_item() {
  Level& level = change_level();
  for (const Candidate& each : level.candidates) {
    const ArrayRule& array = each.rule->array;
    const auto expect = [&](const Options* options, int counted) {
      const int room = array.count.most - level.size - 1;
      if (room < 0 || counted > array.counted.most || array.counted.least - counted > room) return;
      const auto is_available = [&](const Rule* rule) { return !array.unique || has_unused_value(*rule, level.used); };
      if (std::ranges::none_of(options->rules, is_available)) return;
      // Without an upper bound, counts beyond the least are all alike.
      if (array.counted.most == kUnbounded) counted = std::min(counted, array.counted.least);
      level.expectations.push_back({options, {each.rule, counted}});
    };
    expect(array.item(level.size).plain, each.progress);
    expect(array.item(level.size).counted, each.progress + 1);
  }
  return !level.expectations.empty();
}

/// A name `is_due` once its comma is written.
bool JsonCursor::find_names(bool is_due) {
  candidates_.clear();
  for (int index = 0; index < std::ssize(level_->candidates); ++index) {
    const Candidate& each = level_->candidates[index];
    const ObjectRule& object = each.rule->object;
    const auto offer = [&](const Rule* names) {
      const bool has_any = has_unused_value(*names, level_->used);
      if (has_any) candidates_.push_back({names, 0, index});
      return has_any;
    };
    if (object.count.most - level_->size == object.required_count - each.progress) {
      offer(object.required_name);
      continue;
    }
    // A model that has not seen the schema learns its names only by being held to them, so those come first.
    const bool has_listed = offer(object.any_name);
    const bool needs_others = !has_listed && (is_due || level_->size < object.count.least);
    const bool owes_listed = has_listed && (level_->size == 0 || each.progress < object.required_count);
    if (!object.others_are_unasked || needs_others || !(is_steered_ || owes_listed)) {
      std::ranges::for_each(object.other_names, offer);
    }
  }
  return !candidates_.empty();
}

bool JsonCursor::finish_name() {
  Level& level = change_level();
  for (const Candidate& name : candidates_) {
    const Member& member = name.rule->named[(*name.rule->string.automaton)[name.progress].label];
    const Candidate& object = level.candidates[name.object];
    level.expectations.push_back({member.value, {object.rule, object.progress + (member.is_required ? 1 : 0)}});
  }
  level.name = string_.digest();
  level.used.insert(level.name);
  candidates_.clear();
  phase_ = Phase::kAfterName;
  return true;
}

}  // namespace tandem::grammar
