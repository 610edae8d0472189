#pragma once

#include <string>

#include "coordinator/grammar/shape.hpp"

namespace tandem::grammar {

struct Structure {
  std::string tag;  ///< The whole reply in XGrammar's "structural tag" format, which is JSON.
  /// A generous guess at how many places in the grammar need a token mask of their own.
  double states = 0;
};

/// Throws Unenforceable.
Structure describe(const Shape& shape);

}  // namespace tandem::grammar
