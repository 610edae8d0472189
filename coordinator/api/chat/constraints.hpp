// What a request demands of its reply's form, in the spellings of all the protocols.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "coordinator/api/exchange.hpp"
#include "coordinator/grammar/compiler.hpp"

namespace tandem::api {

struct OutputFormat {
  std::string schema;
  Field source;  ///< Is named in complaints.
};

/// Nothing for plain text.
std::optional<OutputFormat> read_output_format(const Field& format);

struct ToolChoice {
  bool offers_tools = true;
  bool forces_call = false;
  bool names_one = false;
  std::vector<std::string> names{};  ///< The tools that may be called. Empty is all of them.
};

ToolChoice read_tool_choice(const Field& choice);
/// Those of `tools`, given as in Conversation, that the choice allows. Refuses a choice that they cannot satisfy.
std::vector<std::string> chosen_tools(const Field& choice, const std::vector<std::string>& tools);

/// The model knows only flat names, so a namespace becomes a prefix.
std::string flat_name(const std::string& space, const std::string& name);

/// In tokens. Nothing if there is no limit.
std::optional<int> read_thinking_budget(const Field& body, std::optional<int> fallback);

/// Tools are given as in Conversation.
struct Demands {
  std::optional<OutputFormat> format{};
  std::vector<std::string> forced_tools{};  ///< One of them must be called.
  /// If it is set, only these may be called, whatever the prompt offers. Empty forbids all calls.
  std::optional<std::vector<std::string>> allowed_tools{};
  std::set<std::string> strict_tools{};  ///< Their arguments are bound even if the call is not forced.
  bool single_call = false;
  std::optional<int> thinking_budget{};
  bool needs_answer = false;  ///< A model that would end its turn in reasoning is taken on to an answer.

  [[nodiscard]] bool bind_answer() const { return format || !forced_tools.empty(); }
};

/// Adds the format's schema to the system prompt, if it has descriptions.
void show_format(const Demands& demands, Conversation& conversation);

/// A reply that has a format may call the `offered` tools instead. Throws BadRequest.
grammar::CompiledShape constrain(const Demands& demands, const std::vector<std::string>& offered,
                                 bool starts_in_reasoning, const Exchange& exchange);

}  // namespace tandem::api
