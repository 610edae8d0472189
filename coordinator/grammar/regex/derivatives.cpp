#include "coordinator/grammar/regex/derivatives.hpp"

#include <algorithm>
#include <ranges>

namespace tandem::grammar {
namespace {

constexpr int kMaxLookAheadDepth = 200;
constexpr int kMaxWideChoices = 4000;
constexpr std::size_t kStepsPerExpression = 40;

bool assertion_holds(Regex::Kind kind, Expressions::Side before, Expressions::Side after) {
  using enum Expressions::Side;
  if (kind == Regex::Kind::kStart) return before == kEdge;
  if (kind == Regex::Kind::kEnd) return after == kEdge;
  return ((before == kWordChar) != (after == kWordChar)) == (kind == Regex::Kind::kWordBoundary);
}

bool is_anchored(const Regex& regex) {
  if (regex.kind == Regex::Kind::kChoice) return std::ranges::all_of(regex.parts, is_anchored);
  if (regex.kind == Regex::Kind::kSequence) return !regex.parts.empty() && is_anchored(regex.parts[0]);
  return regex.kind == Regex::Kind::kStart;
}

}  // namespace

Expressions::Expressions(Budget& budget) : budget_(budget), expressions_{{Operator::kAny}, {Operator::kAll}} {}

// ---- From regular expressions ----

int Expressions::add_search(const Regex& regex) {
  const int match = add(regex, kAnything);
  if (is_anchored(regex)) return match;
  return add({.kind = Regex::Kind::kRepeat, .parts = {{.kind = Regex::Kind::kChars, .chars = {kAllChars}}}}, match);
}

int Expressions::add(Expression expression) {
  budget_.spend(kStepsPerExpression + 2 * expression.parts.size());
  expressions_.push_back(std::move(expression));
  return static_cast<int>(expressions_.size()) - 1;
}

/// Matches `regex` and then `next`. It adds equally many expressions for any `next`.
int Expressions::add(const Regex& regex, int next) {
  using enum Regex::Kind;
  budget_.spend(1 + regex.chars.size());
  switch (regex.kind) {
    case kChars:
      return add({Operator::kChars, {next}, char_sets_.try_emplace(regex.chars, char_sets_.size()).first->second});
    case kSequence:
      for (const Regex& part : std::views::reverse(regex.parts)) next = add(part, next);
      return next;
    case kChoice: {
      std::vector<int> options;
      for (const Regex& part : regex.parts) options.push_back(add(part, next));
      return options.size() == 1 ? options[0] : add({Operator::kAny, std::move(options)});
    }
    case kRepeat:
      return add_repeat(regex, next);
    case kLookAhead:
      return add({Operator::kAll, {add(regex.parts[0], kAnything), next}});
    case kNegativeLookAhead:
      return add({Operator::kAll, {add({Operator::kNot, {add(regex.parts[0], kAnything)}}), next}});
    case kWordBoundary:
    case kNoWordBoundary:
      has_word_boundaries_ = true;
      char_sets_.try_emplace(word_chars(), char_sets_.size());
      break;
    case kStart:
    case kEnd:
      break;
  }
  return add({Operator::kAssertion, {next}, static_cast<int>(regex.kind)});
}

int Expressions::add_repeat(const Regex& regex, int next) {
  const Regex& body = regex.parts[0];
  int rest = next;
  if (regex.most == kUnbounded) {
    rest = add({Operator::kAny, {next}});
    const int again = add(body, rest);
    expressions_[rest].parts.push_back(again);
  } else {
    std::size_t first_family = 0;
    for (int copy = 0; copy < regex.most - regex.least; ++copy) {
      const std::size_t begin = expressions_.size();
      rest = add({Operator::kAny, {add(body, rest), next}});
      const std::size_t size = expressions_.size() - begin;
      if (copy == 0) {
        first_family = family_visits_.size();
        family_visits_.resize(first_family + size);
      }
      budget_.spend(4 * size);
      for (std::size_t i = 0; i < size; ++i)
        expressions_[begin + i].families.push_back(static_cast<int>(first_family + i));
    }
  }
  for (int copy = 0; copy < regex.least; ++copy) rest = add(body, rest);
  return rest;
}

// ---- Combinations, in a normal form that keeps the derivatives few ----

int Expressions::all_of(const std::vector<int>& parts) { return combine(Operator::kAll, parts); }

int Expressions::negation(int part) {
  if (part == kNothing || part == kAnything) return part == kNothing ? kAnything : kNothing;
  return intern(Operator::kNot, {part});
}

int Expressions::combine(Operator op, const std::vector<int>& parts) {
  const int neutral = op == Operator::kAll ? kAnything : kNothing;
  std::vector<int> flat;
  for (const int part : parts) {
    if (part == negation(neutral)) return part;
    if (const Expression& inner = expressions_[part]; inner.is_derived && inner.op == op) {
      flat.insert(flat.end(), inner.parts.begin(), inner.parts.end());
    } else if (part != neutral) {
      flat.push_back(part);
    }
  }
  budget_.spend(flat.size());
  std::ranges::sort(flat, std::greater());
  flat.erase(std::unique(flat.begin(), flat.end()), flat.end());
  if (op == Operator::kAny) drop_subsumed(flat);
  return flat.empty() ? neutral : flat.size() == 1 ? flat[0] : intern(op, std::move(flat));
}

int Expressions::intern(Operator op, std::vector<int> parts) {
  const auto [place, is_new] = derived_.try_emplace({op, parts});
  if (is_new && op == Operator::kAny && parts.size() > 2) ++wide_choices_;
  if (is_new) place->second = add({.op = op, .parts = std::move(parts), .is_derived = true});
  return place->second;
}

/// Without this, (\w+\s*){1,50} would have a derivative for every range of counts. `options` descend.
void Expressions::drop_subsumed(std::vector<int>& options) {
  const std::uint64_t visit = ++visit_;
  std::size_t kept = 0;
  for (const int option : options) {
    bool subsumed = false;
    for (const int family : expressions_[option].families)
      subsumed |= std::exchange(family_visits_[family], visit) == visit;
    if (!subsumed) options[kept++] = option;
  }
  options.resize(kept);
}

/// A pattern such as [A-Z].{30} has a derivative for every set of places at which a match may have begun. Beyond a
/// limit, only the match that is furthest along and the one that is least far along are followed.
int Expressions::thin_out(int expression) {
  const Expression& choice = expressions_[expression];
  const bool is_wide = choice.is_derived && choice.op == Operator::kAny && choice.parts.size() > 2;
  if (!is_wide || wide_choices_ <= kMaxWideChoices) return expression;
  return intern(Operator::kAny, {choice.parts.front(), choice.parts.back()});
}

// ---- Derivatives ----

int Expressions::derive(int expression, Side before, const Symbol& next, bool exact) {
  std::vector<int> results;
  std::vector<int> compounds;  // They wait, since deriving their parts disturbs the marks of this visit.
  const std::uint64_t visit = ++visit_;
  for (std::vector<int> open{expression}; !open.empty();) {
    const int index = open.back();
    open.pop_back();
    budget_.spend(1);
    if (index == kAnything) return kAnything;
    Expression& current = expressions_[index];
    if (std::exchange(current.visit, visit) == visit) continue;
    if (current.op == Operator::kChars) {
      if (next.side != Side::kEdge && next.in_set[current.argument]) results.push_back(current.parts[0]);
    } else if (current.op == Operator::kAll || current.op == Operator::kNot) {
      if (!current.is_being_derived) compounds.push_back(index);  // Otherwise a loop has come round without input.
    } else if (current.op == Operator::kAny ||
               assertion_holds(static_cast<Regex::Kind>(current.argument), before, next.side)) {
      open.insert(open.end(), current.parts.begin(), current.parts.end());
    }
  }

  if (++depth_ > kMaxLookAheadDepth) throw UnenforceableKeyword("a pattern has too many look-aheads in a row");
  for (const int index : compounds) {
    budget_.spend(kStepsPerExpression / 4);
    expressions_[index].is_being_derived = true;
    const bool is_negation = expressions_[index].op == Operator::kNot;
    std::vector<int> parts = expressions_[index].parts;
    for (int& part : parts) part = derive(part, before, next, exact || is_negation);
    expressions_[index].is_being_derived = false;
    results.push_back(is_negation ? negation(parts[0]) : all_of(parts));
  }
  --depth_;
  const int derivative = combine(Operator::kAny, results);
  return exact ? derivative : thin_out(derivative);
}

}  // namespace tandem::grammar
