// The neutral chat request, and the parts of reading it that the protocols share.
#pragma once

#include <string>
#include <string_view>

#include "coordinator/api/chat/constraints.hpp"
#include "coordinator/api/chat/parts.hpp"
#include "coordinator/api/exchange.hpp"
#include "coordinator/api/generation.hpp"
#include "coordinator/api/generation_fields.hpp"
#include "coordinator/text/output_parser.hpp"

namespace tandem::api {

struct Chat {
  Conversation conversation;
  TemplateOptions options;
  Demands demands{};
  bool continues = true;  ///< A final assistant message without calls is continued.
};

/// Starts from the server's defaults, and reads every spelling of the thinking switches.
Chat begin_chat(const Field& body, const TemplateOptions& defaults);
/// Sets the effort, and turns thinking off for "none".
void apply_effort(const Field& field, TemplateOptions& options);

Role read_role(const Field& field);

/// Empty unless it is a string.
std::string read_call_id(const Field& id);
/// JSON text, however broken, or a JSON value.
std::string read_arguments(const Field& arguments);
std::string read_tool_name(const Field& tool);
/// Checks the limits. `source` is named in complaints.
void add_tool(Chat& chat, const Field& source, const Json& definition);
/// Applies `tool_choice`, once the tools are added.
void choose_tools(Chat& chat, const Field& choice);
/// A definition in the form that the template knows.
Json function_tool(const std::string& name, const Json& description, const Json& parameters);

Prompt render(Chat chat, const ServedModel& model);

/// A chat that is ready for the engine.
struct Turn {
  Job job;
  OutputParser parser;
};

Turn prepare_turn(Chat chat, const Exchange& exchange, const GenerationFields& fields);
/// Of the prompt that `prepare_turn` would make.
std::size_t count_tokens(Chat chat, const Exchange& exchange);

enum class StopCause : std::uint8_t { kEndOfTurn, kStopString, kToolCalls, kLength };

/// Finishes the parser. A reply that ends inside a call counts as too long, whatever ended it.
StopCause end_turn(OutputParser& parser, const engine::Finish& finish);

/// Such as "call_0123456789abcdef_2", for a block of the reply that has this id.
std::string block_id(std::string_view prefix, std::string_view reply_id, std::size_t block);

}  // namespace tandem::api
