#include "coordinator/media/base64.hpp"

#include <array>
#include <cstdint>

#include "common/error.hpp"

namespace tandem::media {
namespace {

constexpr std::uint8_t kSkipped = 64;
constexpr std::uint8_t kForeign = 65;

constexpr std::array<std::uint8_t, 256> kDigits = [] {
  constexpr std::string_view kAlphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::array<std::uint8_t, 256> digits{};
  digits.fill(kForeign);
  for (std::size_t value = 0; value < kAlphabet.size(); ++value) digits[kAlphabet[value]] = value;
  digits['-'] = digits['+'];
  digits['_'] = digits['/'];
  for (const unsigned char filler : std::string_view("= \t\r\n")) digits[filler] = kSkipped;
  return digits;
}();

}  // namespace

std::string_view inline_base64(std::string_view source) {
  constexpr std::string_view kMark = ";base64,";
  const std::string_view start = source.substr(0, 256);
  if (start.find(':') == std::string_view::npos) return source;
  const std::size_t mark = start.find(kMark);
  if (!source.starts_with("data:") || mark == std::string_view::npos) {
    throw Error("its URL is of a kind that is not read; send the file's bytes, as in data:image/png;base64,...");
  }
  return source.substr(mark + kMark.size());
}

std::string decode_base64(std::string_view text) {
  std::string bytes(text.size() * 3 / 4, '\0');
  char* out = bytes.data();
  unsigned bits = 0;
  unsigned held = 0;
  for (const unsigned char letter : text) {
    const unsigned digit = kDigits[letter];
    if (digit == kSkipped) continue;
    if (digit == kForeign) throw Error("it is not base64; send the file's bytes as data:image/png;base64,...");
    bits = (bits << 6U) | digit;
    held += 6;
    if (held >= 8) *out++ = static_cast<char>(bits >> (held -= 8));
  }
  bytes.resize(out - bytes.data());
  return bytes;
}

}  // namespace tandem::media
