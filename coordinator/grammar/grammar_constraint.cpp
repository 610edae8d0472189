#include "coordinator/grammar/grammar_constraint.hpp"

#include <algorithm>
#include <utility>

namespace tandem::grammar {
namespace {

/// What accept() spends on a token at most, in the cursors' units. It takes about 0.1 ms.
constexpr std::size_t kQuickCost = 4000;

}  // namespace

GrammarConstraint::GrammarConstraint(std::shared_ptr<const Grammar> grammar, std::shared_ptr<TokenTables> tokens)
    : grammar_(std::move(grammar)), tokens_(std::move(tokens)), cursor_(*grammar_) {}

template <typename GivesUp>
GrammarConstraint::Verdict GrammarConstraint::advance(ReplyCursor& cursor, int token, const GivesUp& gives_up) const {
  if (std::ranges::count(tokens_->stop_tokens, token) > 0) {
    return gives_up(cursor) ? Verdict::kUnfinished : cursor.can_end() ? Verdict::kTaken : Verdict::kRefused;
  }
  const std::string_view bytes = visible_bytes(tokens_->tokenizer, token);
  if (bytes.empty()) return Verdict::kRefused;
  ReplyCursor moved = cursor;
  for (const char byte : bytes) {
    if (gives_up(moved)) return Verdict::kUnfinished;
    if (!moved.push(byte)) return Verdict::kRefused;
  }
  cursor = std::move(moved);
  return Verdict::kTaken;
}

bool GrammarConstraint::accept(int token) {
  const bool is_masked = !mask_.empty();
  if (is_masked && (token / 32 >= std::ssize(mask_) || ((mask_[token / 32] >> (token % 32)) & 1U) == 0)) return false;
  mask_.clear();
  std::size_t cost = 0;
  const auto is_too_costly = [&](const ReplyCursor& cursor) { return (cost += cursor.cost()) > kQuickCost; };
  if (!unread_ && advance(cursor_, token, is_too_costly) == Verdict::kTaken) return true;
  (is_masked ? unread_ : declined_) = token;
  return is_masked;
}

void GrammarConstraint::fill_mask(std::span<std::uint32_t> mask, const std::stop_token& cancelled) {
  std::ranges::fill(mask, 0);
  const auto is_cancelled = [&](const ReplyCursor& /*cursor*/) { return cancelled.stop_requested(); };
  if (unread_) advance(cursor_, *std::exchange(unread_, std::nullopt), is_cancelled);
  const std::optional<int> declined = std::exchange(declined_, std::nullopt);
  if (ReplyCursor trial = cursor_; declined && advance(trial, *declined, is_cancelled) == Verdict::kTaken) {
    allow(mask, *declined);
  } else {
    if (declined) cursor_.steer();
    std::call_once(tokens_->indexed, [&] { tokens_->index.emplace(tokens_->tokenizer); });
    tokens_->index->allow_tokens(cursor_, mask, cancelled);
    for (const int stop : tokens_->stop_tokens) {
      mask[stop / 32] &= ~(1U << (stop % 32));
      if (cursor_.can_end()) allow(mask, stop);
    }
  }
  mask_.assign(mask.begin(), mask.end());
}

}  // namespace tandem::grammar
