#pragma once

#include <string>

#include "common/error.hpp"

namespace tandem {

/// Throws Error about a command unless `condition` holds.
inline void require(bool condition, const char* rule) {
  if (!condition) throw Error(std::string("the coordinator sent a command that breaks a rule: ") + rule);
}

}  // namespace tandem
