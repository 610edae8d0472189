#include "coordinator/grammar/schema/clause.hpp"

#include <algorithm>

namespace tandem::grammar {
namespace {

/// Keeps the list sorted and free of repeats, so that equal clauses compare equal.
template <typename T>
void unite(std::vector<T>& list, const std::vector<T>& more) {
  if (more.empty()) return;
  list.insert(list.end(), more.begin(), more.end());
  std::sort(list.begin(), list.end());
  list.erase(std::unique(list.begin(), list.end()), list.end());
}

/// Returns whether any count is left.
bool narrow(Counts& counts, const Counts& other) {
  counts = {std::max(counts.least, other.least), std::min(counts.most, other.most)};
  return counts.least <= counts.most;
}

}  // namespace

void Clause::add(const Clause& other) {
  types &= other.types;
  minimum = std::max(minimum, other.minimum);
  maximum = std::min(maximum, other.maximum);
  if (minimum > maximum) types &= ~kNumber;
  if (!narrow(length, other.length)) types &= ~kString;
  if (!narrow(item_count, other.item_count)) types &= ~kArray;
  if (!narrow(member_count, other.member_count)) types &= ~kObject;
  unique_items |= other.unique_items;
  unite(enums, other.enums);
  unite(excluded, other.excluded);
  unite(multiple_of, other.multiple_of);
  unite(not_multiple_of, other.not_multiple_of);
  unite(patterns, other.patterns);
  unite(formats, other.formats);
  unite(items, other.items);
  unite(contains, other.contains);
  unite(required, other.required);
  unite(member_schemas, other.member_schemas);
  unite(members, other.members);
  unite(other_members, other.other_members);
  unite(names, other.names);
  unite(evaluators, other.evaluators);
}

std::size_t Clause::weight() const {
  std::size_t entries = enums.size() + excluded.size() + multiple_of.size() + not_multiple_of.size() + patterns.size() +
                        items.size() + contains.size() + required.size() + member_schemas.size() + members.size() +
                        names.size() + evaluators.size();
  for (const OtherMembers& others : other_members) entries += 1 + others.covering.size();
  return sizeof(Clause) / 4 + 4 * entries;
}

Terms Clause::item_terms(int position) const {
  Terms terms;
  for (const Items& rule : items) {
    if (rule.positions.contains(position)) terms.push_back(rule.term);
  }
  return terms;
}

}  // namespace tandem::grammar
