#include "coordinator/engine/draft/listings.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <functional>
#include <optional>
#include <span>

namespace tandem::engine {
namespace {

struct Separator {
  std::string_view text;
  bool may_be_padded;
};

constexpr std::array<Separator, 8> kSeparators{{
    {"\t", false},      // cat -n, nl, Claude Code.
    {"\u2192", false},  // Older versions of Claude Code.
    {":", true},        // opencode's "12: ", Codex's "L12: ", and the "12:" of grep -n.
    {"-", false},       // grep's lines of context.
    {"|", true},        // Older versions of opencode: "00012| ".
    {" |", true},
    {"\u2502", true},
    {" \u2502", true},
}};

struct NumberedLine {
  int number = 0;
  bool may_be_padded = false;
  std::string_view text;
};

std::optional<NumberedLine> parse_number(std::string_view line) {
  int number = 0;
  const auto [end, error] = std::from_chars(line.data(), line.data() + line.size(), number);
  if (error != std::errc{} || number < 0) return std::nullopt;
  line.remove_prefix(end - line.data());
  for (const auto& [text, may_be_padded] : kSeparators) {
    if (line.starts_with(text)) return NumberedLine{number, may_be_padded, line.substr(text.size())};
  }
  return std::nullopt;
}

/// `line` ends with its newline.
std::optional<NumberedLine> parse_line(std::string_view line) {
  const std::size_t first = line.find_first_not_of(' ');
  if (auto parsed = parse_number(line.substr(first + (line[first] == 'L' ? 1 : 0)))) return parsed;
  // With several files, grep writes "path:12:" or "path-12-".
  for (std::size_t at = 1; at < line.size() && line[at - 1] != ' '; ++at) {
    if (line[at] != ':' && line[at] != '-') continue;
    const std::string_view rest = line.substr(at + 1);
    if (rest[rest.find_first_not_of("0123456789")] != line[at]) continue;
    if (auto parsed = parse_number(rest)) return parsed;
  }
  return std::nullopt;
}

bool is_blank(std::string_view line) {
  return std::ranges::all_of(line,
                             [](char byte) { return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n'; });
}

/// Each line of `text` ends with a newline.
void for_each_line(std::string_view text, const auto& visit) {
  while (!text.empty()) {
    const std::size_t length = text.find('\n') + 1;
    visit(text.substr(0, length));
    text.remove_prefix(length);
  }
}

/// Code is indented by tabs or by an even number of spaces, so an odd one before every line is the separator's.
bool is_padded(std::string_view listing) {
  std::size_t least = std::string_view::npos;
  for_each_line(listing, [&](std::string_view line) {
    if (!is_blank(line)) least = std::min(least, line.find_first_not_of(' '));
  });
  return least % 2 == 1;
}

}  // namespace

std::string ListingReader::read(std::string_view piece) {
  std::string ended;
  for (std::size_t end = 0; (end = piece.find('\n')) != std::string_view::npos; piece.remove_prefix(end + 1)) {
    read_line(line_.append(piece, 0, end + 1), ended);
    line_.clear();
  }
  line_ += piece;
  return ended;
}

void ListingReader::read_line(std::string_view line, std::string& ended) {
  if (numbered_lines_ > 0 && is_blank(line)) {
    listing_ += '\n';  // nl gives empty lines no number.
    return;
  }
  const std::optional<NumberedLine> parsed = parse_line(line);
  if (!parsed || parsed->number != next_number_) end_listing(ended);
  if (!parsed) return;
  listing_ += parsed->text;
  ++numbered_lines_;
  next_number_ = parsed->number + std::int64_t{1};
  may_be_padded_ |= parsed->may_be_padded;
}

void ListingReader::end_listing(std::string& ended) {
  if (numbered_lines_ > 1) {
    const bool padded = may_be_padded_ && is_padded(listing_);
    for_each_line(listing_, [&](std::string_view line) { ended += line.substr(padded && line[0] == ' ' ? 1 : 0); });
  }
  listing_.clear();
  numbered_lines_ = 0;
  may_be_padded_ = false;
}

std::vector<int> ListingEncoder::read(ListingReader& reader, int token) {
  if (!vocabulary_.encode) return {};
  const std::string text = reader.read(vocabulary_.token_bytes.at(token));
  if (text.empty()) return {};
  const std::size_t key = std::hash<std::string>{}(text);
  if (std::optional<std::vector<int>> known = remembered_.find(key)) return std::move(*known);
  std::vector<int> tokens = vocabulary_.encode(text);
  remembered_.put(key, tokens, std::span(tokens).size_bytes());
  return tokens;
}

}  // namespace tandem::engine
