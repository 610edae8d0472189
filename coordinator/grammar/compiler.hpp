#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "coordinator/engine/constraint.hpp"
#include "coordinator/grammar/shape.hpp"
#include "coordinator/text/tokenizer.hpp"

namespace tandem::grammar {

/// Makes a constraint for one more reply.
using ConstraintSource = std::function<std::shared_ptr<engine::Constraint>()>;

/// Turns shapes into token masks, and remembers the recent ones. Any number of threads may share one.
class Compiler {
 public:
  /// The tokenizer must outlive it. Its vocabulary is indexed when the first shape comes.
  Compiler(const Tokenizer& tokenizer, std::vector<int> stop_tokens);
  ~Compiler();

  /// Can take seconds for a new shape, so the engine's thread must not call it. Throws Unenforceable.
  ConstraintSource compile(const Shape& shape);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tandem::grammar
