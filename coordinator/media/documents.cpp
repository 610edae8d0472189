#include "coordinator/media/documents.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <filesystem>

#include "common/byte_order_mark.hpp"
#include "common/error.hpp"
#include "coordinator/media/base64.hpp"
#include "coordinator/media/permit.hpp"
#include "coordinator/media/tool_run.hpp"
#include "coordinator/text/utf8.hpp"

namespace tandem::media {
namespace {

constexpr std::size_t kMaxPdfTextBytes = 16UL << 20U;
constexpr const char* kNotText = "it is neither a PDF nor text in UTF-8; save it as one of these";

/// The input begins with its byte-order mark.
std::string from_utf16(std::string_view file) {
  const bool big_endian = file.starts_with("\xFE");
  std::u16string units(file.size() / 2, 0);
  for (std::size_t index = 0; index < units.size(); ++index) {
    const auto high = static_cast<unsigned char>(file[2 * index + (big_endian ? 0 : 1)]);
    const auto low = static_cast<unsigned char>(file[2 * index + (big_endian ? 1 : 0)]);
    units[index] = static_cast<char16_t>(high << 8U | low);
  }
  try {
    return std::filesystem::path(units).string();  // The one conversion in the standard library that is not deprecated.
  } catch (const std::filesystem::filesystem_error&) {
    throw Error(kNotText);
  }
}

std::string pdf_text(std::string_view file, const Deadline& deadline) {
  const Tool pdftotext{
      "pdftotext", [](const std::string& input) { return std::vector<std::string>{"-enc", "UTF-8", input, "-"}; },
      "a PDF needs pdftotext, which is not on the server's PATH; install Poppler's tools there, or send the text",
      "pdftotext failed ({}); send a whole PDF without a password"};
  std::string text = ToolRun(pdftotext, file, deadline).read_rest(kMaxPdfTextBytes);
  std::ranges::replace(text, '\f', '\n');
  if (text.find_first_not_of(" \n") == std::string::npos) {
    throw Error("the PDF holds no text, as with a scan; send its pages as pictures");
  }
  return text;
}

}  // namespace

std::string decode_text_file(std::string_view file) {
  std::string text =
      file.starts_with("\xFF\xFE") || file.starts_with("\xFE\xFF") ? from_utf16(file) : std::string(file);
  if (text.find('\0') != std::string::npos || to_valid_utf8(text) != text) throw Error(kNotText);
  std::string clean;
  for (std::size_t at = text.size() - without_byte_order_mark(text).size(); at < text.size(); ++at) {
    if (text[at] != '\r' || text[at + 1] != '\n') clean += text[at];
  }
  return clean;
}

std::shared_ptr<const std::string> DocumentReader::read(std::string_view source, const Deadline& deadline) {
  if (source.empty()) throw Error("it has no data; send the file's bytes as base64, not a file's id");
  const XXH128_hash_t hash = XXH3_128bits(source.data(), source.size());
  const std::pair key(hash.low64, hash.high64);
  if (auto known = texts_.find(key)) return std::move(*known);

  const std::string file = decode_base64(inline_base64(source));
  std::string text;
  if (file.starts_with("%PDF-")) {
    const Permit permit(converters_, deadline);
    text = pdf_text(file, deadline);
  } else {
    text = decode_text_file(file);
  }
  text.erase(text.find_last_not_of('\n') + 1);
  auto shared = std::make_shared<const std::string>(std::move(text));
  texts_.put(key, shared, shared->size());
  return shared;
}

}  // namespace tandem::media
