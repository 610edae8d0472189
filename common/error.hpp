#pragma once

#include <stdexcept>

namespace tandem {

/// A failure that is shown to a person as it stands, so its text names the cause and the fix.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace tandem
