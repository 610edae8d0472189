// What a reply is bound to look like.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace tandem::grammar {

struct Callable {
  std::string name;
  /// A JSON schema, which binds the arguments as far as it can. Empty allows any.
  std::string parameters{};
};

/// After any reasoning, the reply is JSON, calls, or text with calls in it.
struct Shape {
  bool starts_in_reasoning = false;
  std::optional<std::string> json_schema{};
  std::vector<Callable> calls{};
  bool single_call = false;
  bool allows_text = false;         ///< Only without a `json_schema`.
  bool allows_other_calls = false;  ///< Whether text may call tools that are not among `calls`.
};

}  // namespace tandem::grammar
