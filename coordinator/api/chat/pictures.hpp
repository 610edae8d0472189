// Pictures and videos on their way from a request's parts to the engine's prompt.
//
// Until the prompt is encoded, each travels inside its message's text, between two bytes that the UTF-8 of a request
// cannot hold. So it keeps its place through the adapters and the template, and no text can pass for one.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/engine/request.hpp"
#include "coordinator/text/tokenizer.hpp"

namespace tandem::api {

class Field;
struct ServedModel;

/// The text that carries a picture or video part of any protocol; nothing for another part.
/// One that cannot be shown to the model will fail the request if it is `required`, and otherwise become a note.
std::optional<std::string> enclose_picture(const Field& part, bool required);

/// Whether a picture lies at the seam of two texts. The reference puts no separator there.
bool meets_picture(std::string_view left, std::string_view right);

struct EncodedPrompt {
  std::vector<int> tokens;
  std::vector<engine::PlacedPicture> pictures{};
};

/// Decodes the pictures, and gives each its placeholder tokens. Throws BadRequest, or engine::Refusal as soon as the
/// pictures alone overfill the context.
EncodedPrompt encode_prompt(const MarkedText& prompt, const ServedModel& model);

/// The prompt as the model's own template spells it, with one placeholder for each picture.
std::string spell_prompt(const MarkedText& prompt, const ServedModel& model);

}  // namespace tandem::api
