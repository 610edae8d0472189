// XGrammar's errors become exceptions, and its warnings can be caught.
#pragma once

#include <string>

namespace tandem::grammar {

/// Hears XGrammar's warnings on this thread for as long as it lives. Those that nobody hears are dropped.
class LibraryWarnings {
 public:
  LibraryWarnings();
  LibraryWarnings(const LibraryWarnings&) = delete;
  LibraryWarnings& operator=(const LibraryWarnings&) = delete;
  ~LibraryWarnings();

  /// Empty if there was none.
  [[nodiscard]] const std::string& first() const { return first_; }

 private:
  mutable std::string first_;
};

}  // namespace tandem::grammar
