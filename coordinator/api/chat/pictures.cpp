#include "coordinator/api/chat/pictures.hpp"

#include <spdlog/spdlog.h>

#include <utility>

#include "coordinator/api/errors.hpp"
#include "coordinator/api/json.hpp"
#include "coordinator/api/served_model.hpp"
#include "coordinator/media/reader.hpp"

namespace tandem::api {
namespace {

using media::Kind;

constexpr char kOpen = '\xFE';
constexpr char kClose = '\xFF';
constexpr std::string_view kVisionStart = "<|vision_start|>";
constexpr std::string_view kVisionEnd = "<|vision_end|>";
/// For all of a request's pictures, during which it holds one of the few handler threads.
constexpr std::chrono::seconds kReadingTime{120};

/// As text: kOpen, "i" or "v", "!" or "?", the field, a space, the source and kClose.
struct Enclosure {
  static Enclosure parse(std::string_view inside) {
    const std::size_t space = inside.find(' ');
    return {inside[0] == 'v' ? Kind::kVideo : Kind::kPicture, inside[1] == '!', inside.substr(2, space - 2),
            inside.substr(space + 1)};
  }

  [[nodiscard]] std::string text() const {
    return fmt::format("{}{}{}{} {}{}", kOpen, noun()[0], required ? '!' : '?', field, source, kClose);
  }
  [[nodiscard]] std::string_view noun() const { return kind == Kind::kVideo ? "video" : "image"; }
  [[nodiscard]] std::string pad() const { return fmt::format("<|{}_pad|>", noun()); }

  Kind kind;
  bool required;
  std::string_view field;
  std::string_view source;
};

/// The URL or the base64 in a part, under any of the protocols' names for it. Empty if there is none.
std::string_view find_source(const Json& value, int depth = 0) {
  if (value.is_string()) return value.get_ref<const std::string&>();
  if (!value.is_object() || depth > 1) return {};
  for (const char* name :
       {"image_url", "video_url", "source", "image", "video", "input_video", "file", "url", "data", "file_data"}) {
    const auto member = value.find(name);
    if (member == value.end()) continue;
    if (const std::string_view source = find_source(*member, depth + 1); !source.empty()) return source;
  }
  return {};
}

std::optional<Kind> find_kind(std::string_view type, std::string_view source) {
  const bool is_file = type == "file" || type == "input_file";
  if (type == "video" || type == "video_url" || type == "input_video") return Kind::kVideo;
  if (type == "image" || type == "image_url" || type == "input_image" || is_file) {
    if (source.starts_with("data:video/")) return Kind::kVideo;
    if (!is_file || source.starts_with("data:image/")) return Kind::kPicture;
  }
  return std::nullopt;
}

/// Hands the prompt's text and pictures to the two functions, in order.
void walk(const MarkedText& prompt, const auto& on_text, const auto& on_picture) {
  std::size_t begin = 0;
  for (const auto [end, allowed] : prompt.parts) {
    std::string_view rest = std::string_view(prompt.text).substr(begin, end - begin);
    begin = end;
    while (true) {
      const std::size_t open = rest.find(kOpen);
      const std::size_t close = rest.find(kClose, open);
      on_text(rest.substr(0, open), allowed);
      if (close == std::string_view::npos) break;
      on_picture(Enclosure::parse(rest.substr(open + 1, close - open - 1)));
      rest.remove_prefix(close + 1);
    }
  }
}

/// The note that takes an unreadable picture's place, unless the request must fail for it.
std::string give_up(const Enclosure& picture, std::string_view field_suffix, std::string_view reason) {
  const std::string field = fmt::format("{}{}", picture.field, field_suffix);
  if (picture.required) throw BadRequest(field, fmt::format("cannot be read: {}", reason));
  spdlog::warn("Left out the {} in {}: {}", picture.noun(), picture.field, reason);
  return fmt::format("[{} left out: {}]", picture.noun(), reason);
}

std::string without_vision(const Enclosure& picture) {
  return give_up(picture, ".type", "the server sees pictures and video only if it is started with --vision");
}

class PromptEncoder {
 public:
  explicit PromptEncoder(const ServedModel& model) : model_(model) {}

  void add_text(std::string_view text, AddedTokens allowed) { pending_.append(text, allowed); }

  void add_picture(const Enclosure& picture) {
    const media::Scenes scenes = read(picture);
    if (scenes.empty()) return;
    const int pad = control_token(picture.pad());
    pending_.append(kVisionStart);
    for (const media::Scene& scene : scenes) {
      if (picture.kind == Kind::kVideo) pending_.append(fmt::format("<{:.1f} seconds>{}", scene.seconds, kVisionStart));
      place(scene.picture, pad);
      if (picture.kind == Kind::kVideo) pending_.append(kVisionEnd);
    }
    pending_.append(kVisionEnd);
  }

  EncodedPrompt finish() && {
    flush();
    return std::move(prompt_);
  }

 private:
  /// Gives no scenes if it has written a note instead.
  media::Scenes read(const Enclosure& picture) {
    if (!model_.media) {
      pending_.append(without_vision(picture), AddedTokens::kNone);
      return {};
    }
    if (media::Clock::now() > deadline_) {
      throw BadRequest(std::string(picture.field),
                       fmt::format("is not reached after {} s of reading pictures; send fewer", kReadingTime.count()));
    }
    try {
      if (picture.source.empty()) throw Error("it has no data; send the file's bytes as base64, not a file's id");
      return model_.media->read(picture.kind, picture.source, deadline_);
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

  /// Each cut lies beside a control token, so no word is split.
  void flush() {
    const std::vector<int> tokens = model_.tokenizer.encode(std::exchange(pending_, {}));
    prompt_.tokens.insert(prompt_.tokens.end(), tokens.begin(), tokens.end());
  }

  [[nodiscard]] int control_token(const std::string& spelling) const {
    const std::vector<int> tokens = model_.tokenizer.encode(spelling);
    if (tokens.size() != 1) throw Error(fmt::format("the model's vocabulary lacks {}; convert it again", spelling));
    return tokens.front();
  }

  const ServedModel& model_;
  media::Clock::time_point deadline_ = media::Clock::now() + kReadingTime;
  MarkedText pending_;
  EncodedPrompt prompt_;
  int cells_ = 0;
};

}  // namespace

std::optional<std::string> enclose_picture(const Field& part, bool required) {
  const std::string_view source = find_source(part.json());
  const std::optional<Kind> kind = find_kind(part["type"].string().value_or(""), source);
  if (!kind) return std::nullopt;
  return Enclosure{*kind, required, part.path(), source}.text();
}

bool meets_picture(std::string_view left, std::string_view right) {
  return left.ends_with(kClose) || right.starts_with(kOpen);
}

EncodedPrompt encode_prompt(const MarkedText& prompt, const ServedModel& model) {
  PromptEncoder encoder(model);
  walk(
      prompt, [&](std::string_view text, AddedTokens allowed) { encoder.add_text(text, allowed); },
      [&](const Enclosure& picture) { encoder.add_picture(picture); });
  return std::move(encoder).finish();
}

std::string spell_prompt(const MarkedText& prompt, const ServedModel& model) {
  std::string spelled;
  walk(
      prompt, [&](std::string_view text, AddedTokens /*allowed*/) { spelled += text; },
      [&](const Enclosure& picture) {
        spelled +=
            model.media ? fmt::format("{}{}{}", kVisionStart, picture.pad(), kVisionEnd) : without_vision(picture);
      });
  return spelled;
}

}  // namespace tandem::api
