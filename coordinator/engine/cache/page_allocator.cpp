#include "coordinator/engine/cache/page_allocator.hpp"

#include <numeric>
#include <stdexcept>

namespace tandem::engine {

PageAllocator::PageAllocator(int pages) : holders_(pages), free_(pages) {
  // Low pages go first, so a CPU rank touches no more of its pool than it needs.
  std::iota(free_.rbegin(), free_.rend(), 0);
}

int PageAllocator::allocate() {
  if (free_.empty()) throw std::logic_error("no KV page is available");
  const int page = free_.back();
  free_.pop_back();
  holders_[page] = 1;
  return page;
}

void PageAllocator::retain(int page) { ++holders_of(page); }

void PageAllocator::release(int page) {
  if (--holders_of(page) == 0) free_.push_back(page);
}

int& PageAllocator::holders_of(int page) {
  int& holders = holders_.at(page);
  if (holders == 0) throw std::logic_error("a free KV page was used");
  return holders;
}

}  // namespace tandem::engine
