#pragma once

#include <string>

#include "coordinator/grammar/shape.hpp"

namespace tandem::grammar {

/// Describes a whole reply in XGrammar's "structural tag" format, which is JSON. Throws Unenforceable.
std::string structural_tag(const Shape& shape);

}  // namespace tandem::grammar
