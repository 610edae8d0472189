#include "coordinator/text/bpe.hpp"

#include <algorithm>
#include <bit>
#include <functional>
#include <iterator>
#include <memory_resource>
#include <unordered_map>

#include "common/error.hpp"
#include "common/model/model_file.hpp"

namespace tandem {
namespace {

constexpr unsigned kAlphabetEnd = 256 + 68;

/// By code point: the byte it stands for, or -1. Printable Latin-1 is itself, and the other 68 bytes follow from 256.
constexpr auto kAlphabetBytes = [] {
  std::array<int, kAlphabetEnd> bytes{};
  bytes.fill(-1);
  int next = 256;
  for (int byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    bytes[printable ? byte : next++] = byte;
  }
  return bytes;
}();

/// The UTF-8 of a code point below 2048.
std::string spell(unsigned code) {
  if (code < 0x80) return {static_cast<char>(code)};
  return {static_cast<char>(0xC0U | code >> 6U), static_cast<char>(0x80U | (code & 0x3FU))};
}

}  // namespace

std::string from_byte_alphabet(std::string_view spelling) {
  std::string bytes;
  for (std::size_t at = 0; at < spelling.size(); ++at) {
    unsigned code = static_cast<unsigned char>(spelling[at]);
    if (code >= 0x80) {
      const bool two_bytes = (code & 0xE0U) == 0xC0 && at + 1 < spelling.size();
      code = two_bytes ? (code & 0x1FU) << 6U | (static_cast<unsigned char>(spelling[++at]) & 0x3FU) : kAlphabetEnd;
    }
    if (code >= kAlphabetEnd || kAlphabetBytes[code] < 0) return std::string(spelling);
    bytes += static_cast<char>(kAlphabetBytes[code]);
  }
  return bytes;
}

MergeTable::MergeTable(const TextAssets& assets) : slots_(std::bit_ceil(2 * assets.merges.size() + 1)) {
  std::pmr::monotonic_buffer_resource arena;
  std::pmr::unordered_map<std::string_view, int> ids(assets.tokens.size(), &arena);
  for (int id = 0; id < std::ssize(assets.tokens); ++id) ids.emplace(assets.tokens[id], id);
  const auto id_of = [&](const std::string& spelling) {
    const auto found = ids.find(spelling);
    if (found != ids.end()) return found->second;
    throw Error("the model's vocabulary lacks the token '" + spelling +
                "', which its tokenizer needs; download or convert the model again");
  };

  for (unsigned code = 0; code < kAlphabetEnd; ++code) {
    if (kAlphabetBytes[code] >= 0) byte_tokens_[kAlphabetBytes[code]] = id_of(spell(code));
  }
  int rank = 0;
  for (const auto& [first, second] : assets.merges) {
    const int left = id_of(first);
    const int right = id_of(second);
    slots_[slot_of(left, right)] = {left, right, {.rank = rank++, .token = id_of(first + second)}};
  }
}

std::size_t MergeTable::slot_of(int left, int right) const {
  constexpr std::uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  const std::uint64_t pair = static_cast<std::uint64_t>(left) << 20U ^ static_cast<std::uint64_t>(right);
  for (std::size_t probe = pair * kGoldenRatio >> 40U;; ++probe) {
    const std::size_t at = probe & (slots_.size() - 1);
    const Slot& slot = slots_[at];
    if (slot.merge.rank < 0 || (slot.left == left && slot.right == right)) return at;
  }
}

void WordEncoder::encode(std::string_view word, std::vector<int>& ids) {
  const int length = static_cast<int>(word.size());
  symbols_.clear();
  for (int at = 0; at < length; ++at) {
    symbols_.push_back({.token = table_.byte_token(word[at]), .previous = at - 1, .next = at + 1, .merge = {}});
  }
  for (int at = 0; at + 1 < length; ++at) offer_merge(at);
  while (!heap_.empty()) {
    std::ranges::pop_heap(heap_, std::greater{});
    const auto rank = static_cast<int>(heap_.back() >> 32U);
    const auto at = static_cast<int>(heap_.back() & 0xFFFFFFFFU);
    heap_.pop_back();
    if (symbols_[at].merge.rank == rank) apply_merge(at);
  }
  for (int at = 0; at < length; at = symbols_[at].next) ids.push_back(symbols_[at].token);
}

void WordEncoder::offer_merge(int at) {
  Symbol& symbol = symbols_[at];
  const bool last = symbol.next == std::ssize(symbols_);
  symbol.merge = last ? MergeTable::Merge{} : table_.find(symbol.token, symbols_[symbol.next].token);
  if (symbol.merge.rank < 0) return;
  heap_.push_back(static_cast<std::uint64_t>(symbol.merge.rank) << 32U | static_cast<std::uint64_t>(at));
  std::ranges::push_heap(heap_, std::greater{});
}

void WordEncoder::apply_merge(int at) {
  Symbol& symbol = symbols_[at];
  Symbol& absorbed = symbols_[symbol.next];
  absorbed.merge = {};
  symbol.token = symbol.merge.token;
  symbol.next = absorbed.next;
  if (symbol.next < std::ssize(symbols_)) symbols_[symbol.next].previous = at;
  offer_merge(at);
  if (symbol.previous >= 0) offer_merge(symbol.previous);
}

}  // namespace tandem
