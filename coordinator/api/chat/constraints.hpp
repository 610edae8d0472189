// What a request demands of its reply's form, in the spellings of all the protocols.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "coordinator/api/json.hpp"
#include "coordinator/api/served_model.hpp"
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

struct Demands {
  std::optional<OutputFormat> format{};
  std::vector<std::string> forced_tools{};  ///< As in Conversation. One of them must be called.
  bool single_call = false;
  std::optional<int> thinking_budget{};

  [[nodiscard]] bool bind_answer() const { return format || !forced_tools.empty(); }
};

/// Null if the reply is free. A reply that has a format may call the `offered` tools instead. Throws BadRequest.
grammar::ConstraintSource constrain(const Demands& demands, const std::vector<std::string>& offered,
                                    bool starts_in_reasoning, const ServedModel& model);

}  // namespace tandem::api
