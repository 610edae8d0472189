// Reading a JSON schema for XGrammar, which passes over some keywords in silence.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>

namespace tandem::grammar {

/// Members are generated in the schema's order.
using Json = nlohmann::ordered_json;

enum class Rigour : std::uint8_t {
  kBestEffort,
  kExact,  ///< A keyword that XGrammar would pass over is refused.
};

/// Returns an equivalent schema that suits XGrammar, and adds its share to Structure::states. Throws Unenforceable.
Json read_schema(const std::string& text, Rigour rigour, double& states);

/// Whether it has $ref, anyOf, oneOf or allOf.
bool is_combination(const Json& schema);

}  // namespace tandem::grammar
