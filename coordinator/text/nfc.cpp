#include "coordinator/text/nfc.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <iterator>
#include <vector>

namespace tandem {
namespace {

using CodePoints = std::vector<utf8proc_int32_t>;

constexpr auto kNfc = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);

struct Range {
  utf8proc_int32_t first;
  utf8proc_int32_t last;
};

/// Hugging Face normalizes by Unicode 9, so it neither orders, splits nor joins the characters added since. These are
/// the ones up to Unicode 17 for which that matters, in order.
constexpr auto kAfterUnicode9 = std::to_array<Range>({
    {0x07FD, 0x07FD},   {0x0897, 0x089F},   {0x08CA, 0x08D3},   {0x09FE, 0x09FE},   {0x0C3C, 0x0C3C},
    {0x0D3B, 0x0D3C},   {0x0EBA, 0x0EBA},   {0x1715, 0x1715},   {0x1ABF, 0x1AEB},   {0x1DF6, 0x1DFA},
    {0xA82C, 0xA82C},   {0x105C0, 0x105FF}, {0x10D24, 0x10D6D}, {0x10EAB, 0x10F85}, {0x11070, 0x11070},
    {0x1133B, 0x1133B}, {0x11380, 0x113FF}, {0x1145E, 0x1145E}, {0x11839, 0x1183A}, {0x11900, 0x11A99},
    {0x11D42, 0x11F42}, {0x16100, 0x1613F}, {0x16D40, 0x16D7F}, {0x16FF0, 0x16FF1}, {0x1E08F, 0x1E6F5},
});

bool is_after_unicode_9(utf8proc_int32_t code) {
  const auto range = std::ranges::lower_bound(kAfterUnicode9, code, {}, &Range::last);
  return range != kAfterUnicode9.end() && range->first <= code;
}

int combining_class(utf8proc_int32_t code) { return utf8proc_get_property(code)->combining_class; }

void append_decomposed(utf8proc_int32_t code, CodePoints& codes) {
  std::array<utf8proc_int32_t, 4> parts{};  // No canonical decomposition is longer.
  const auto count = utf8proc_decompose_char(code, parts.data(), std::ssize(parts), kNfc, nullptr);
  for (int i = 0; i < count; ++i) codes.push_back(parts[i]);
}

/// utf8proc's own ordering step takes quadratic time.
void order_marks(CodePoints& codes) {
  const auto is_starter = [](utf8proc_int32_t code) { return combining_class(code) == 0; };
  for (auto first = codes.begin(); first != codes.end();) {
    first = std::find_if_not(first, codes.end(), is_starter);
    const auto last = std::find_if(first, codes.end(), is_starter);
    if (last - first > 1) std::ranges::stable_sort(first, last, {}, combining_class);
    first = last;
  }
}

void append_utf8(utf8proc_int32_t code, std::string& text) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto length = utf8proc_encode_char(code, bytes.data());
  for (int i = 0; i < length; ++i) text += static_cast<char>(bytes[i]);
}

/// Moves decomposed code points to the end of `text`, composed.
void flush(CodePoints& codes, std::string& text) {
  if (codes.empty()) return;
  order_marks(codes);
  codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), kNfc));
  for (const utf8proc_int32_t code : codes) append_utf8(code, text);
  codes.clear();
}

}  // namespace

std::string to_nfc(std::string_view text) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  const auto size = std::ssize(text);
  std::string normal;
  normal.reserve(text.size());
  CodePoints pending;
  for (std::ptrdiff_t at = 0; at < size;) {
    // ASCII joins nothing before it, so followed by more ASCII it stays as it is.
    if (at + 1 < size && bytes[at] < 0x80 && bytes[at + 1] < 0x80) {
      flush(pending, normal);
      normal += text[at++];
      continue;
    }
    utf8proc_int32_t code = 0;
    at += utf8proc_iterate(bytes + at, size - at, &code);
    if (is_after_unicode_9(code)) {
      flush(pending, normal);
      append_utf8(code, normal);
    } else {
      append_decomposed(code, pending);
    }
  }
  flush(pending, normal);
  return normal;
}

}  // namespace tandem
