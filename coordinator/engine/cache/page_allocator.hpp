#pragma once

#include <vector>

namespace tandem::engine {

/// Hands out the numbers of KV pages. A page is free again once each of its holders has released it.
class PageAllocator {
 public:
  explicit PageAllocator(int pages);

  [[nodiscard]] int size() const { return static_cast<int>(holders_.size()); }
  /// By page.
  [[nodiscard]] const std::vector<int>& holders() const { return holders_; }
  [[nodiscard]] int available() const { return static_cast<int>(free_.size()); }

  /// A page with one holder. These three throw std::logic_error if no page is available or `page` is not held.
  int allocate();
  void retain(int page);
  void release(int page);

 private:
  int& holders_of(int page);

  std::vector<int> holders_;
  std::vector<int> free_;
};

}  // namespace tandem::engine
