// The neutral chat request, and the parts of reading it that the protocols share.
#pragma once

#include <string>
#include <string_view>

#include "coordinator/api/chat/constraints.hpp"
#include "coordinator/api/chat/parts.hpp"
#include "coordinator/api/chat/tools.hpp"
#include "coordinator/api/exchange.hpp"
#include "coordinator/api/generation.hpp"
#include "coordinator/api/generation_fields.hpp"
#include "coordinator/text/output_parser.hpp"

namespace tandem::api {

struct Chat {
  Conversation conversation;
  TemplateOptions options;
  Demands demands{};
  ToolSet tools{};          ///< Those that may be called. The conversation has those that are shown.
  std::string cache_key{};  ///< What the client calls this conversation, if anything.
  bool continues = true;    ///< A final assistant message without calls is continued.
};

/// Starts from the server's defaults, and reads every spelling of the thinking switches.
Chat begin_chat(const Field& body, const TemplateOptions& defaults);
/// Sets the effort, and turns thinking off for "none". An unknown name leaves the default.
void apply_effort(const Field& field, TemplateOptions& options);

Role read_role(const Field& field);

/// JSON text, however broken, or a JSON value.
std::string read_arguments(const Field& arguments);
/// Applies `tool_choice`, once the tools are added.
void choose_tools(Chat& chat, const Field& choice);

/// Changes the chat to what the prompt shows: documents become text, and a prefill leaves the messages.
Prompt render(Chat& chat, const Exchange& exchange);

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
