#include "coordinator/text/content.hpp"

#include "coordinator/text/python_text.hpp"

namespace tandem {

void Content::add(Part part, std::string_view separator) {
  const std::string* text = std::get_if<std::string>(&part);
  if (text != nullptr && text->empty()) return;
  std::string* last = parts_.empty() ? nullptr : std::get_if<std::string>(&parts_.back());
  if (text != nullptr && last != nullptr) {
    last->append(separator).append(*text);
  } else {
    parts_.push_back(std::move(part));
  }
}

Content& Content::append(Content more, std::string_view separator) {
  for (Part& part : more.parts_) add(std::move(part), separator);
  return *this;
}

std::string Content::text() const {
  std::string all;
  for (const Part& part : parts_) {
    if (const auto* text = std::get_if<std::string>(&part)) all += *text;
  }
  return all;
}

Content Content::stripped() const {
  Content result;
  for (const Part& part : parts_) {
    const auto* text = std::get_if<std::string>(&part);
    std::string_view kept = text != nullptr ? *text : std::string_view();
    if (&part == &parts_.front()) kept = python::lstrip(kept);
    if (&part == &parts_.back()) kept = python::rstrip(kept);
    result.add(text != nullptr ? Part(std::string(kept)) : part, "");
  }
  return result;
}

}  // namespace tandem
