// What a reply is bound to look like.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/error.hpp"

namespace tandem::grammar {

struct Callable {
  std::string name;
  /// A JSON schema, which binds the arguments as far as it can. Empty allows any.
  std::string parameters{};
};

/// After any reasoning, the reply is either JSON or calls. At least one of the two must be allowed.
struct Shape {
  bool starts_in_reasoning = false;
  std::optional<std::string> json_schema{};
  std::vector<Callable> calls{};
  bool single_call = false;
};

/// A Shape's `json_schema` asks for something that its grammar would not guarantee. The text says what.
class Unenforceable : public Error {
 public:
  using Error::Error;
};

}  // namespace tandem::grammar
