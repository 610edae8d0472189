#pragma once

#include <cstdint>
#include <span>
#include <stop_token>
#include <string_view>
#include <vector>

#include "coordinator/grammar/cursor/reply_cursor.hpp"
#include "coordinator/text/tokenizer.hpp"

namespace tandem::grammar {

/// Sets a token's bit in a mask, as engine::Constraint lays it out.
inline void allow(std::span<std::uint32_t> mask, int token) { mask[token / 32] |= 1U << (token % 32); }

/// The bytes that a token adds to a reply. A control token has none, and no grammar allows it.
inline std::string_view visible_bytes(const Tokenizer& tokenizer, int token) {
  return tokenizer.is_special(token) ? "" : tokenizer.token_bytes(token);
}

/// The vocabulary in the order of its bytes, so that a common beginning is checked once for all its tokens.
class TokenIndex {
 public:
  /// The tokenizer must outlive the index.
  explicit TokenIndex(const Tokenizer& tokenizer);

  /// Sets the bits of the tokens whose bytes the cursor takes. Returns early when it is cancelled.
  void allow_tokens(const ReplyCursor& cursor, std::span<std::uint32_t> mask, const std::stop_token& cancelled) const;

 private:
  struct Entry {
    std::string_view bytes;
    int token = 0;
    std::uint32_t shared = 0;  ///< Bytes in common with the entry before it.
  };

  static void sort(std::vector<Entry>& entries);

  std::vector<Entry> all_;
  std::vector<std::uint32_t> plain_;  ///< A mask of those that are plain text.
  std::vector<Entry> not_plain_;
};

}  // namespace tandem::grammar
