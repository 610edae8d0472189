// What the tools' schemas say about the types of their parameters.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace tandem {

/// The JSON types that a parameter may have. The model writes every value as bare text.
class ParameterType {
 public:
  /// Takes one of JSON Schema's type names. Until one is allowed, all are.
  void allow(std::string_view type);
  /// Takes a string of an `enum`, which is then recognised in spite of whitespace around it.
  void expect(std::string choice) { choices_.insert(std::move(choice)); }

  /// Whether a value that begins with this text is certain to be a string, exactly as written.
  [[nodiscard]] bool is_string(std::string_view beginning) const;
  /// The value as JSON. Text that fits none of the types becomes a string, for the client to complain about.
  [[nodiscard]] std::string to_json(std::string_view text) const;

 private:
  unsigned allowed_ = 0;
  std::set<std::string, std::less<>> choices_;
};

using ParameterTypes = std::map<std::string, ParameterType, std::less<>>;
using ToolTypes = std::map<std::string, ParameterTypes, std::less<>>;

/// Takes Conversation::tools. Follows unions and local references; what it cannot follow stays untyped.
ToolTypes read_tool_types(std::span<const std::string> tools);

/// The inside of a JSON string.
std::string escape_json(std::string_view text);

}  // namespace tandem
