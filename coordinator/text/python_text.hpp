// Python's ways with text, which the chat templates rely on.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tandem::python {

/// These know Unicode's spaces.
std::string_view lstrip(std::string_view text);
std::string_view rstrip(std::string_view text);
inline std::string_view strip(std::string_view text) { return rstrip(lstrip(text)); }

/// `json.dumps(json.loads(json), ensure_ascii=False)`; nothing if it is not JSON.
std::optional<std::string> reformat_json(std::string_view json);

struct JsonMember {
  std::string key;
  std::string value;  ///< A string as it is, without quotes or escapes; anything else as by `reformat_json`.
  bool is_string = false;
};

/// An object's members in their order; none if `json` is anything else.
std::vector<JsonMember> json_members(std::string_view json);

}  // namespace tandem::python
