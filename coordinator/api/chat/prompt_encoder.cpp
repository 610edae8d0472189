#include "coordinator/api/chat/prompt_encoder.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "coordinator/api/chat/parts.hpp"
#include "coordinator/api/errors.hpp"
#include "coordinator/media/reader.hpp"

namespace tandem::api {
namespace {

constexpr std::string_view kVisionStart = "<|vision_start|>";
constexpr std::string_view kVisionEnd = "<|vision_end|>";
constexpr std::chrono::seconds kReadingTime{120};  ///< For all of a request's pictures, and for all of its documents.
constexpr std::size_t kMaxDocumentsBytes = 64UL << 20U;  ///< A small PDF can hold much text.

bool is_video(const Attachment& attachment) { return attachment.kind == Attachment::Kind::kVideo; }
bool is_document(const Content::Part& part) {
  return part.index() == 1 && std::get<1>(part)->kind == Attachment::Kind::kDocument;
}
std::string_view noun(const Attachment& attachment) {
  if (attachment.kind == Attachment::Kind::kDocument) return "file";
  return is_video(attachment) ? "video" : "image";
}
std::string placeholder(const Attachment& attachment) { return fmt::format("<|{}_pad|>", noun(attachment)); }

/// Hands the prompt's texts and attachments to the two functions, in order.
void for_each_piece(const Prompt& prompt, const auto& on_text, const auto& on_attachment) {
  const std::string_view text = prompt.text;
  auto next = prompt.attachments.begin();
  std::size_t begin = 0;
  for (const auto [end, allowed] : prompt.parts) {
    for (; next != prompt.attachments.end() && next->offset <= end; begin = (next++)->offset) {
      on_text(text.substr(begin, next->offset - begin), allowed);
      on_attachment(*next->attachment);
    }
    on_text(text.substr(begin, end - begin), allowed);
    begin = end;
  }
}

/// The note that takes an unreadable attachment's place, unless the request must fail for it.
std::string give_up(const Attachment& attachment, std::string_view field_suffix, std::string_view reason) {
  const std::string field = fmt::format("{}{}", attachment.field, field_suffix);
  if (attachment.required) throw BadRequest(field, fmt::format("cannot be read: {}", reason));
  spdlog::warn("Left out the {} in {}: {}", noun(attachment), attachment.field, reason);
  return fmt::format("[{} left out: {}]", noun(attachment), reason);
}

std::string read_document(const Attachment& document, const ServedModel& model, const media::Deadline& deadline) {
  try {
    return document.heading + *model.documents->read(document.source, deadline);
  } catch (const Error& error) {
    if (deadline.cancelled.stop_requested()) throw;
    return document.heading + give_up(document, "", error.what());
  }
}

std::string without_vision(const Attachment& picture) {
  return give_up(picture, ".type", "the server sees pictures and video only if it is started with --vision");
}

class PromptEncoder {
 public:
  explicit PromptEncoder(const Exchange& exchange)
      : model_(exchange.model), deadline_{media::Clock::now() + kReadingTime, exchange.cancelled} {}

  void add_text(std::string_view text, AddedTokens allowed) { pending_.append(text, allowed); }

  void add_picture(const Attachment& picture) {
    const media::Scenes scenes = read(picture);
    if (deadline_.cancelled.stop_requested()) throw Error("the client has left");
    if (scenes.empty()) return;
    const int pad = control_token(placeholder(picture));
    pending_.append(kVisionStart);
    for (const media::Scene& scene : scenes) {
      if (is_video(picture)) pending_.append(fmt::format("<{:.1f} seconds>{}", scene.seconds, kVisionStart));
      place(scene.picture, pad);
      if (is_video(picture)) pending_.append(kVisionEnd);
    }
    pending_.append(kVisionEnd);
  }

  EncodedPrompt finish() && {
    flush();
    return std::move(prompt_);
  }

 private:
  /// Gives no scenes if it has written a note instead.
  media::Scenes read(const Attachment& picture) {
    if (!model_.media) {
      pending_.append(without_vision(picture), AddedTokens::kNone);
      return {};
    }
    if (media::Clock::now() > deadline_.time) {
      throw BadRequest(picture.field,
                       fmt::format("is not reached after {} s of reading pictures; send fewer", kReadingTime.count()));
    }
    try {
      if (picture.source.empty()) throw Error("it has no data; send the file's bytes as base64, not a file's id");
      return model_.media->read(is_video(picture) ? media::Kind::kVideo : media::Kind::kPicture, picture.source,
                                deadline_);
    } catch (const Error& error) {
      pending_.append(give_up(picture, "", error.what()), AddedTokens::kNone);
      return {};
    }
  }

  void place(const std::shared_ptr<const Picture>& picture, int pad) {
    flush();
    prompt_.pictures.push_back({static_cast<int>(prompt_.tokens.size()), picture});
    prompt_.tokens.insert(prompt_.tokens.end(), picture->cells(), pad);
    // Small files can hold large pictures, so memory is bounded here and not by the request's size.
    cells_ += picture->cells();
    if (const int context = model_.cluster.memory.max_context; cells_ > context) {
      throw engine::Refusal(
          engine::Refusal::Reason::kContextTooLong,
          fmt::format("the prompt is too long: it has {} tokens or more, and the maximum context length is {} tokens; "
                      "send fewer pictures, or start the server with a smaller --vision-max-tokens",
                      prompt_.tokens.size(), context));
    }
  }

  /// Tokenizes the text so far. It ends at a control token, so no word is split.
  void flush() {
    const std::vector<int> tokens = model_.tokenizer.encode(std::exchange(pending_, {}));
    prompt_.tokens.insert(prompt_.tokens.end(), tokens.begin(), tokens.end());
  }

  [[nodiscard]] int control_token(const std::string& spelling) const {
    const int token = model_.tokenizer.find_token(spelling);
    if (token < 0) throw Error(fmt::format("the model's vocabulary lacks {}; convert it again", spelling));
    return token;
  }

  const ServedModel& model_;
  media::Deadline deadline_;
  MarkedText pending_;
  EncodedPrompt prompt_;
  int cells_ = 0;
};

}  // namespace

void read_documents(std::vector<Message>& messages, const Exchange& exchange) {
  const media::Deadline deadline{media::Clock::now() + kReadingTime, exchange.cancelled};
  std::size_t bytes = 0;
  for (Message& message : messages) {
    if (std::ranges::none_of(message.content.parts(), is_document)) continue;
    Content content;
    for (const Content::Part& part : message.content.parts()) {
      if (!is_document(part)) {
        content.add(part, kParagraph);
        continue;
      }
      const Attachment& document = *std::get<1>(part);
      std::string text = read_document(document, exchange.model, deadline);
      if ((bytes += text.size()) > kMaxDocumentsBytes) {
        throw BadRequest(document.field,
                         fmt::format("takes the files' text past {} bytes; send fewer", kMaxDocumentsBytes));
      }
      content.add(std::move(text), kParagraph);
    }
    message.content = std::move(content);
  }
}

EncodedPrompt encode_prompt(const Prompt& prompt, const Exchange& exchange) {
  PromptEncoder encoder(exchange);
  for_each_piece(
      prompt, [&](std::string_view text, AddedTokens allowed) { encoder.add_text(text, allowed); },
      [&](const Attachment& picture) { encoder.add_picture(picture); });
  return std::move(encoder).finish();
}

std::string spell_prompt(const Prompt& prompt, const ServedModel& model) {
  std::string spelled;
  for_each_piece(
      prompt, [&](std::string_view text, AddedTokens /*allowed*/) { spelled += text; },
      [&](const Attachment& picture) {
        spelled += model.media ? fmt::format("{}{}{}", kVisionStart, placeholder(picture), kVisionEnd)
                               : without_vision(picture);
      });
  return spelled;
}

}  // namespace tandem::api
