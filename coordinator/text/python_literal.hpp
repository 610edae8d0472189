#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tandem {

/// The inside of a JSON string.
std::string escape_json(std::string_view text);

namespace python {

/// JSON for a value that is spelled as JSON or as Python prints it: with single quotes, True, False, None, tuples or
/// trailing commas. JSON stays as it is. Nothing for any other text.
std::optional<std::string> literal_to_json(std::string_view text);

}  // namespace python
}  // namespace tandem
