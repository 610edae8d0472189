#pragma once

#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "coordinator/engine/constraint.hpp"
#include "coordinator/grammar/budget.hpp"
#include "coordinator/grammar/shape.hpp"
#include "coordinator/text/argument_reader.hpp"

namespace tandem {
class Tokenizer;
}

namespace tandem::grammar {

/// Makes a constraint for one more reply.
using ConstraintSource = std::function<std::shared_ptr<engine::Constraint>()>;

struct CompiledShape {
  ConstraintSource constraints{};        ///< Null if the reply is free.
  ArgumentReaders readers{};             ///< For the tools whose arguments are bound.
  std::vector<std::string> omissions{};  ///< What is not enforced of the tools' schemas, a sentence for each tool.
};

struct TokenTables;

/// Turns shapes into constraints. Any number of threads may share one.
class Compiler {
 public:
  /// The tokenizer must outlive it and its constraints. The vocabulary is indexed for the first mask.
  Compiler(const Tokenizer& tokenizer, std::vector<int> stop_tokens);

  /// Throws Unenforceable for the `json_schema`, and Error soon after it is `cancelled`.
  [[nodiscard]] CompiledShape compile(const Shape& shape, const std::stop_token& cancelled = {}) const;

 private:
  std::shared_ptr<TokenTables> tokens_;
};

}  // namespace tandem::grammar
