// Regular expressions as JSON Schema has them: ECMAScript's, over code points. Python's spellings are read too.
#pragma once

#include <cstdint>
#include <limits>
#include <string_view>
#include <vector>

#include "coordinator/grammar/budget.hpp"
#include "coordinator/grammar/regex/characters.hpp"

namespace tandem::grammar {

inline constexpr int kUnbounded = std::numeric_limits<int>::max();

struct Regex {
  enum class Kind : std::uint8_t {
    kChars,
    kSequence,
    kChoice,
    kRepeat,
    kLookAhead,
    kNegativeLookAhead,
    kStart,
    kEnd,
    kWordBoundary,
    kNoWordBoundary,
  };

  Kind kind = Kind::kSequence;
  CharSet chars{};
  std::vector<Regex> parts{};  ///< One for a repeat or a look-ahead.
  int least = 0;
  int most = kUnbounded;
};

/// Throws UnenforceableKeyword for bad syntax, and for what no finite automaton reads in one pass.
Regex parse_regex(std::string_view pattern, Budget& budget);

}  // namespace tandem::grammar
