#include "coordinator/engine/window/archive.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "common/limits.hpp"
#include "coordinator/engine/cache/radix_tree.hpp"

namespace tandem::engine {
namespace {

/// A conversation that is left this near its end was edited or asked again, and the new one replaces it.
constexpr int kReplacedTokens = 2048;
constexpr std::size_t kRecentMarks = 4;

}  // namespace

Archive::Archive(const cluster::MemoryPlan& plan)
    : first_page_(plan.host_pages), state_pages_(plan.state_pages), allocator_(plan.window.archive_pages) {}

Archive::Match Archive::match(std::span<const int> keys, RequestId owner) const {
  Match best{conversations_.end()};
  for (auto each = conversations_.begin(); each != conversations_.end(); ++each) {
    if (each->owner != owner) continue;
    const int shared = common_length(keys.first(keys.size() - 1), each->keys);
    for (const Mark& mark : each->marks) {
      if (mark.length <= shared && mark.length > best.length) best = {each, mark.length};
    }
  }
  return best;
}

int Archive::find(std::span<const int> keys, RequestId owner) const { return match(keys, owner).length; }

void Archive::open(std::span<const int> keys, RequestId owner) {
  const auto [source, length] = match(keys, owner);
  Conversation& opened = conversations_.emplace_front(owner);
  if (length == 0) return;
  opened.keys.assign(keys.begin(), keys.begin() + length);
  opened.pages.assign(source->pages.begin(), source->pages.begin() + length / kPageTokens);
  retain(opened.pages);
  for (const Mark& mark : source->marks) {
    if (mark.length <= length) retain(opened.marks.emplace_back(mark).state_pages);
  }
  if (std::ssize(source->keys) - length <= kReplacedTokens) drop(source);
}

void Archive::forget(RequestId owner) {
  if (owner == 0) return;
  for (auto each = conversations_.begin(); each != conversations_.end();) {
    if (const auto place = each++; place->owner == owner) drop(place);
  }
}

int Archive::add_page() {
  make_room(1);
  return conversations_.front().pages.emplace_back(allocate());
}

const Archive::Mark& Archive::add_mark(std::span<const int> keys) {
  Conversation& open = conversations_.front();
  thin_out_marks();
  make_room(state_pages_);
  open.keys.insert(open.keys.end(), keys.begin() + std::ssize(open.keys), keys.end());
  Mark& mark = open.marks.emplace_back(static_cast<int>(keys.size()), std::vector<int>(state_pages_));
  for (int& page : mark.state_pages) page = allocate();
  return mark;
}

void Archive::thin_out_marks() {
  const std::vector<Mark>& marks = conversations_.front().marks;
  if (marks.size() <= kRecentMarks) return;
  const std::size_t aging = marks.size() - kRecentMarks;
  if (marks[aging].length - marks[aging - 1].length < kMarkInterval) drop_mark(aging);
}

/// The plan leaves room for the longest context and two marks, so the last mark is never dropped.
void Archive::make_room(int count) {
  while (allocator_.available() < count && conversations_.size() > 1) drop(std::prev(conversations_.end()));
  while (allocator_.available() < count && conversations_.front().marks.size() > 1) drop_mark(0);
}

void Archive::drop(Place conversation) {
  release(conversation->pages);
  for (const Mark& mark : conversation->marks) release(mark.state_pages);
  conversations_.erase(conversation);
}

void Archive::drop_mark(std::size_t index) {
  std::vector<Mark>& marks = conversations_.front().marks;
  release(marks[index].state_pages);
  marks.erase(marks.begin() + static_cast<std::ptrdiff_t>(index));
}

void Archive::retain(const std::vector<int>& pages) {
  for (const int page : pages) allocator_.retain(page - first_page_);
}

void Archive::release(const std::vector<int>& pages) {
  for (const int page : pages) allocator_.release(page - first_page_);
}

}  // namespace tandem::engine
