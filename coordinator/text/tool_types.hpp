// What the tools' schemas say about the types of their parameters.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tandem {

/// The JSON types that a parameter may have. The model writes every value as bare text.
class ParameterType {
 public:
  using Choices = std::set<std::string, std::less<>>;

  /// Takes one of JSON Schema's type names. Until one is allowed, all are.
  void allow(std::string_view type);
  /// Takes the strings of an `enum`, which are then recognised in spite of whitespace around them.
  void expect(Choices choices);
  /// Says that a string has a format, such as a date's, which has no whitespace around it.
  void trim() { is_trimmed_ = true; }
  /// Allows what `other` does too. The choices are shared, not copied.
  void add(const ParameterType& other);

  /// Whether a value that begins with this text is certain to be a string, exactly as written.
  [[nodiscard]] bool is_string(std::string_view beginning) const;
  /// The value as JSON. Text that fits none of the types becomes a string, for the client to complain about.
  [[nodiscard]] std::string to_json(std::string_view text) const;

 private:
  [[nodiscard]] bool is_choice(std::string_view text) const;

  unsigned allowed_ = 0;
  bool is_trimmed_ = false;
  std::vector<std::shared_ptr<const Choices>> choices_;
};

using ParameterTypes = std::map<std::string, ParameterType, std::less<>>;
using ToolTypes = std::map<std::string, ParameterTypes, std::less<>>;

/// Takes Conversation::tools. Follows unions and local references; what it cannot follow stays untyped.
ToolTypes read_tool_types(std::span<const std::string> tools);

}  // namespace tandem
