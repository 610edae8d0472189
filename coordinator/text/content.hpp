// What a message holds: texts and attachments, in order.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace tandem {

/// A file as the client sent it. It is decoded when the prompt is tokenized.
struct Attachment {
  enum class Kind : std::uint8_t { kImage, kVideo, kDocument };

  Kind kind = Kind::kImage;
  std::string source;     ///< A data URL, bare base64 or a web URL.
  std::string field;      ///< Its place in the request, for messages.
  bool required = false;  ///< If it cannot be read, the request fails. Otherwise a note takes its place.
  std::string heading{};  ///< What the model is told of a document, such as its name.
};

/// No text is empty, and no two texts are neighbours.
class Content {
 public:
  using Part = std::variant<std::string, std::shared_ptr<const Attachment>>;

  Content() = default;
  Content(std::string text) { add(std::move(text), ""); }
  Content(const char* text) : Content(std::string(text)) {}
  explicit Content(Attachment attachment) : parts_{std::make_shared<const Attachment>(std::move(attachment))} {}

  /// The separator goes only between two texts, since the templates put none beside a picture.
  Content& append(Content more, std::string_view separator = "");
  void add(Part part, std::string_view separator);

  [[nodiscard]] const std::vector<Part>& parts() const { return parts_; }
  [[nodiscard]] bool empty() const { return parts_.empty(); }
  /// The texts without the attachments.
  [[nodiscard]] std::string text() const;
  /// Without the space at its two ends.
  [[nodiscard]] Content stripped() const;

 private:
  std::vector<Part> parts_;
};

}  // namespace tandem
