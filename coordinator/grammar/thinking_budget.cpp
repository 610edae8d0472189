#include "coordinator/grammar/thinking_budget.hpp"

#include <algorithm>
#include <utility>

#include "coordinator/text/markup.hpp"
#include "coordinator/text/utf8.hpp"

namespace tandem::grammar {
namespace {

constexpr int kMaxContinuationBytes = 3;

}  // namespace

ThinkingBudget::ThinkingBudget(int tokens, const Tokenizer& tokenizer, std::shared_ptr<engine::Constraint> inner)
    : tokens_left_(tokens),
      tokenizer_(tokenizer),
      inner_(std::move(inner)),
      closing_(tokenizer.encode("\n" + std::string(kThinkClose) + "\n\n")) {}

/// A character that is half written may be finished first.
bool ThinkingBudget::is_closing() const {
  if (!reasoning_ || tokens_left_ > 0) return false;
  return incomplete_utf8_tail(tail_) == 0 || tokens_left_ <= -kMaxContinuationBytes;
}

bool ThinkingBudget::accept(int token) {
  const bool closing = is_closing();
  if ((closing && token != closing_[closed_]) || (inner_ && !inner_->accept(token))) return false;
  if (closing) {
    reasoning_ = ++closed_ < closing_.size();
  } else if (reasoning_) {
    --tokens_left_;
    tail_ += tokenizer_.token_bytes(token);
    reasoning_ = tail_.find(kThinkClose) == std::string::npos;
    tail_.erase(0, tail_.size() - std::min(tail_.size(), kThinkClose.size()));
  }
  return true;
}

bool ThinkingBudget::fill_mask(std::span<std::uint32_t> words) {
  if (!is_closing()) return inner_ && inner_->fill_mask(words);
  const int token = closing_[closed_];
  std::ranges::fill(words, 0);
  words[token / 32] = 1U << (token % 32);
  return true;
}

}  // namespace tandem::grammar
