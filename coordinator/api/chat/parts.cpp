#include "coordinator/api/chat/parts.hpp"

#include <fmt/format.h>

#include <utility>

#include "coordinator/api/no_effect.hpp"

namespace tandem::api {
namespace {

/// How the ciphertexts of OpenAI's servers begin.
constexpr std::string_view kCiphertextStart = "gAAAAA";

/// The URL or the base64 in a part, under any of the protocols' names for it. Empty if there is none.
std::string_view find_source(const Json& value, int depth = 0) {
  if (value.is_string()) return value.get_ref<const std::string&>();
  if (!value.is_object() || depth > 1) return {};
  for (const char* name : {"image_url", "video_url", "source", "image", "video", "input_video", "file", "url", "data",
                           "file_data", "file_url"}) {
    const auto member = value.find(name);
    if (member == value.end()) continue;
    if (const std::string_view source = find_source(*member, depth + 1); !source.empty()) return source;
  }
  return {};
}

std::optional<Attachment::Kind> find_kind(std::string_view type, std::string_view source) {
  using enum Attachment::Kind;
  if (type == "video" || type == "video_url" || type == "input_video") return kVideo;
  const bool is_image =
      type == "image" || type == "image_url" || type == "input_image" || type == "computer_screenshot";
  if (!is_image && type != "file" && type != "input_file" && type != "document") return std::nullopt;
  if (source.starts_with("data:video/")) return kVideo;
  return is_image || (source.starts_with("data:image/") && !source.starts_with("data:image/svg")) ? kImage : kDocument;
}

/// What a document or a search result says of itself, a line for each.
std::string heading_of(const Field& part) {
  const Field about = part["file"].json().is_object() ? part["file"] : part;
  std::string lines;
  for (const char* name : {"filename", "title", "context"}) {
    if (const std::string line = about[name].string_or_empty(); !line.empty()) lines += line + "\n";
  }
  return lines;
}

Content read_parts(const Field& parts, Unreadable unreadable) {
  Content all;
  for (const Field& part : parts.one_or_many()) all.append(read_part(part, unreadable), kParagraph);
  return all;
}

/// A document that holds its text, and no file.
std::optional<Content> read_plain_document(const Field& part, Unreadable unreadable) {
  const Field source = part["source"];
  const std::string type = source["type"].string_or_empty();
  if (type != "text" && type != "content") return std::nullopt;
  return Content(heading_of(part)).append(read_parts(source[type == "text" ? "data" : "content"], unreadable));
}

Content read_search_result(const Field& part, Unreadable unreadable) {
  const std::string place = part["source"].string_or_empty() + part["url"].string_or_empty();
  return Content(heading_of(part) + place).append(read_parts(part["content"], unreadable), "\n");
}

std::string tool_news(const Field& reference, bool available) {
  const std::string name = reference[reference["name"].present() ? "name" : "tool_name"].string_or_empty();
  return fmt::format("The tool {} is {}.", name, available ? "available" : "no longer available");
}

bool is_reasoning(std::string_view type) {
  return type == "thinking" || type == "reasoning" || type == "reasoning_text";
}

/// Nothing for a file, or a part of an unknown type.
std::optional<Content> read_textual(const Field& part, const std::string& type, Unreadable unreadable) {
  if (type == "text" || type.ends_with("_text")) return part["text"].required_string();
  if (type == "refusal") return part["refusal"].required_string();
  if (is_reasoning(type)) return read_parts(part[part[type].present() ? type : "text"], Unreadable::kNote);
  if (type == "document") return read_plain_document(part, unreadable);
  if (type == "search_result" || type == "web_search_result" || type == "web_fetch_result") {
    return read_search_result(part, unreadable);
  }
  if (type == "tool_reference") return tool_news(part, true);
  if (type == "tool_addition" || type == "tool_removal") return tool_news(part["tool"], type == "tool_addition");
  if (type == "compaction") return part["content"].string_or_empty();
  if (type == "resource" && part["resource"]["text"].present()) return part["resource"]["text"].required_string();
  if (type == "encrypted_content") {
    // Codex takes what one agent writes to another for a ciphertext, which it is only if OpenAI's server made it.
    std::string text = part["encrypted_content"].string_or_empty();
    if (!text.starts_with(kCiphertextStart)) return text;
  }
  if (type.ends_with("_result") || type.ends_with("_error") || type == "resource_link") return to_text(part.json());
  if (part["text"].json().is_string()) return part["text"].required_string();
  return std::nullopt;
}

std::string type_of(const Field& part) { return part.json().is_string() ? "" : part["type"].string().value_or("text"); }

std::vector<Field> parts_of(const Field& content) {
  if (content.present() && !content.json().is_string() && !content.json().is_array()) {
    content.refuse("must be a string or an array of parts");
  }
  return content.one_or_many();
}

}  // namespace

Content read_part(const Field& part, Unreadable unreadable) {
  if (part.json().is_string()) return part.required_string();
  const std::string type = type_of(part);
  const bool required = unreadable == Unreadable::kRefuse;
  const std::string_view source = find_source(part.json());
  const std::optional<Attachment::Kind> kind = find_kind(type, source);
  if (!kind || type == "document") {
    if (std::optional<Content> text = read_textual(part, type, unreadable)) return std::move(*text);
  }
  if (kind) return Content(Attachment{*kind, std::string(source), part.path(), required, heading_of(part)});
  if (required) part["type"].refuse("must be text, an image, a video or a file: audio is not supported");
  log_no_effect("content part", type);
  return fmt::format("[{:.64} left out: it cannot be read]", type);
}

void add_part(Message& message, const Field& part, Unreadable unreadable, std::string_view separator) {
  const std::string type = type_of(part);
  if (type == "redacted_thinking") {
    log_no_effect("content part", type);
  } else if (message.role == Role::kAssistant && is_reasoning(type)) {
    add_reasoning(message, read_part(part, unreadable).text());
  } else {
    message.content.append(read_part(part, unreadable), separator);
  }
}

void add_content(Message& message, const Field& content, Unreadable unreadable, std::string_view separator) {
  for (const Field& part : parts_of(content)) add_part(message, part, unreadable, separator);
}

Content read_content(const Field& content, Unreadable unreadable, std::string_view separator) {
  Message message;
  add_content(message, content, unreadable, separator);
  return std::move(message.content);
}

void add_reasoning(Message& message, std::string_view text) {
  (message.reasoning ? *message.reasoning : message.reasoning.emplace()) += text;
}

void mark_failed(Message& result) {
  Content content = "The call failed:\n";
  content.append(std::move(result.content));
  result.content = std::move(content);
}

}  // namespace tandem::api
