#include "coordinator/grammar/token_index.hpp"

#include <algorithm>

namespace tandem::grammar {
namespace {

bool is_plain(std::string_view bytes) {
  for (int count = 0; count < kMaxPlainChars && !bytes.empty(); ++count) {
    const char32_t c = take_char(bytes);
    if (c < ' ' || c == '"' || c == '\'' || c == '\\' || c == '<') return false;
  }
  return bytes.empty();
}

}  // namespace

TokenIndex::TokenIndex(const Tokenizer& tokenizer) : plain_((tokenizer.size() + 31) / 32) {
  for (int token = 0; token < tokenizer.size(); ++token) {
    const std::string_view bytes = visible_bytes(tokenizer, token);
    if (bytes.empty()) continue;
    all_.push_back({bytes, token});
    is_plain(bytes) ? allow(plain_, token) : not_plain_.push_back({bytes, token});
  }
  sort(all_);
  sort(not_plain_);
}

void TokenIndex::sort(std::vector<Entry>& entries) {
  std::ranges::sort(entries, {}, &Entry::bytes);
  for (std::size_t i = 1; i < entries.size(); ++i) {
    const std::string_view bytes = entries[i].bytes;
    entries[i].shared = std::ranges::mismatch(bytes, entries[i - 1].bytes).in1 - bytes.begin();
  }
}

void TokenIndex::allow_tokens(const ReplyCursor& cursor, std::span<std::uint32_t> mask,
                              const std::stop_token& cancelled) const {
  const bool takes_plain = cursor.takes_plain_text();
  if (takes_plain) std::ranges::copy(plain_, mask.begin());
  std::vector<ReplyCursor> after = {cursor};  // By the number of the last entry's bytes that they have taken.
  std::size_t taken = 0;
  for (const Entry& entry : takes_plain ? not_plain_ : all_) {
    if (entry.shared > taken) continue;
    for (taken = entry.shared; taken < entry.bytes.size(); ++taken) {
      if (cancelled.stop_requested()) return;
      if (taken + 1 == after.size()) after.push_back(cursor);
      after[taken + 1] = after[taken];
      if (!after[taken + 1].push(entry.bytes[taken])) break;
    }
    if (taken == entry.bytes.size()) allow(mask, entry.token);
  }
}

}  // namespace tandem::grammar
