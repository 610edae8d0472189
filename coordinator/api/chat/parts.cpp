#include "coordinator/api/chat/parts.hpp"

#include <fmt/format.h>

namespace tandem::api {
namespace {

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

std::optional<Attachment::Kind> find_kind(std::string_view type, std::string_view source) {
  const bool is_file = type == "file" || type == "input_file";
  if (type == "video" || type == "video_url" || type == "input_video") return Attachment::Kind::kVideo;
  if (type == "image" || type == "image_url" || type == "input_image" || is_file) {
    if (source.starts_with("data:video/")) return Attachment::Kind::kVideo;
    if (!is_file || source.starts_with("data:image/")) return Attachment::Kind::kImage;
  }
  return std::nullopt;
}

}  // namespace

Content read_part(const Field& part, Unreadable unreadable) {
  if (part.json().is_string()) return part.required_string();
  const std::string type = part["type"].string().value_or("text");
  if (type == "text" || type.ends_with("_text")) return part["text"].required_string();
  if (type == "refusal") return part["refusal"].required_string();
  if (type == "tool_reference") return fmt::format("The tool {} is available.", part["tool_name"].required_string());
  if (type == "document" && part["source"]["type"].json() == "text") return part["source"]["data"].required_string();
  const bool required = unreadable == Unreadable::kRefuse;
  const std::string_view source = find_source(part.json());
  if (const auto kind = find_kind(type, source))
    return Content(Attachment{*kind, std::string(source), part.path(), required});
  if (required) part["type"].refuse("must be text, an image or a video: audio and other files are not supported");
  return fmt::format("[{:.64} left out: it cannot be read]", type);
}

Content read_content(const Field& content, Unreadable unreadable, std::string_view separator) {
  if (content.json().is_string()) return content.required_string();
  if (content.present() && !content.json().is_array()) content.refuse("must be a string or an array of parts");
  Content all;
  for (const Field& part : content.items()) all.append(read_part(part, unreadable), separator);
  return all;
}

}  // namespace tandem::api
