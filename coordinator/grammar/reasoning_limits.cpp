#include "coordinator/grammar/reasoning_limits.hpp"

#include <algorithm>
#include <utility>

#include "coordinator/text/markup.hpp"
#include "coordinator/text/python_text.hpp"
#include "coordinator/text/tokenizer.hpp"
#include "coordinator/text/utf8.hpp"

namespace tandem::grammar {
namespace {

constexpr int kMaxContinuationBytes = 3;
constexpr std::size_t kTailBytes = 32;

}  // namespace

ReasoningLimits::ReasoningLimits(Rules rules, const Tokenizer& tokenizer, std::shared_ptr<engine::Constraint> inner)
    : rules_(std::move(rules)),
      tokenizer_(tokenizer),
      inner_(std::move(inner)),
      closing_(tokenizer.encode("\n" + std::string(kThinkClose) + "\n\n")) {}

/// A character that is half written may be finished first.
bool ReasoningLimits::is_closing() const {
  if (!reasoning_ || !tokens_left_ || *tokens_left_ > 0) return false;
  return incomplete_utf8_tail(tail_) == 0 || *tokens_left_ <= -kMaxContinuationBytes;
}

bool ReasoningLimits::may_stop() const {
  return reasoning_ ? rules_.may_end_on_call && python::strip(tail_).ends_with(kCallClose) : !owes_answer_;
}

bool ReasoningLimits::accept(int token) {
  const bool closing = is_closing();
  if (closing && token != closing_[closed_]) return false;
  if (std::ranges::count(rules_.stop_tokens, token) > 0 && !may_stop()) {
    if (reasoning_) tokens_left_ = -kMaxContinuationBytes;
    return false;
  }
  if (inner_ && !inner_->accept(token)) return false;
  owes_answer_ = closing || (owes_answer_ && python::strip(tokenizer_.token_bytes(token)).empty());
  if (closing) {
    reasoning_ = ++closed_ < closing_.size();
  } else if (reasoning_) {
    if (tokens_left_) --*tokens_left_;
    tail_ += tokenizer_.token_bytes(token);
    reasoning_ = tail_.find(kThinkClose) == std::string::npos;
    tail_.erase(0, tail_.size() - std::min(tail_.size(), kTailBytes));
  }
  return true;
}

void ReasoningLimits::fill_mask(std::span<std::uint32_t> mask, const std::stop_token& cancelled) {
  if (is_closing()) {
    std::ranges::fill(mask, 0);
    mask[closing_[closed_] / 32] = 1U << (closing_[closed_] % 32);
    return;
  }
  std::ranges::fill(mask, ~0U);
  if (inner_) inner_->fill_mask(mask, cancelled);
  if (may_stop()) return;
  for (const int stop : rules_.stop_tokens) mask[stop / 32] &= ~(1U << (stop % 32));
}

}  // namespace tandem::grammar
