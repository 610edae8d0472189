#include "coordinator/grammar/library_messages.hpp"

#include <stdexcept>

namespace {

thread_local std::string* first_warning = nullptr;

}  // namespace

namespace tandem::grammar {

LibraryWarnings::LibraryWarnings() { first_warning = &first_; }
LibraryWarnings::~LibraryWarnings() { first_warning = nullptr; }

}  // namespace tandem::grammar

// The library leaves these two to its user when it is built with XGRAMMAR_LOG_CUSTOMIZE.
// NOLINTBEGIN(readability-identifier-naming)
namespace xgrammar {

/// The message may begin with the C++ condition that failed, which tells a client nothing.
[[noreturn]] void LogFatalImpl(const std::string& /*file*/, int /*line*/, const std::string& message) {
  const std::size_t end = message.starts_with("Check failed") ? message.find(" is false: ") : std::string::npos;
  throw std::runtime_error(end == std::string::npos ? message : message.substr(message.find(':', end) + 2));
}

/// A needless backslash in a pattern is warned of too, but is read as it is meant.
void LogMessageImpl(const std::string& /*file*/, int /*line*/, int /*level*/, const std::string& message) {
  const bool harmless = message.find(" is not recognized") != std::string::npos;
  if (first_warning != nullptr && first_warning->empty() && !harmless) *first_warning = message;
}

}  // namespace xgrammar
// NOLINTEND(readability-identifier-naming)
