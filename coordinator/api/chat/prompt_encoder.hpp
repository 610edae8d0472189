// Turns a rendered prompt into what the engine reads: tokens and pixels.
#pragma once

#include <string>
#include <vector>

#include "coordinator/api/exchange.hpp"

namespace tandem::api {

struct EncodedPrompt {
  std::vector<int> tokens;
  std::vector<engine::PlacedPicture> pictures{};
};

/// Puts each document's text in its place. Throws BadRequest.
void read_documents(std::vector<Message>& messages, const Exchange& exchange);

/// Decodes the pictures, and gives each its placeholder tokens. Throws BadRequest, or engine::Refusal as soon as the
/// pictures alone overfill the context.
EncodedPrompt encode_prompt(const Prompt& prompt, const Exchange& exchange);

/// The prompt as the model's own template spells it, with one placeholder for each picture.
std::string spell_prompt(const Prompt& prompt, const ServedModel& model);

}  // namespace tandem::api
