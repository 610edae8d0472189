#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "coordinator/engine/constraint.hpp"
#include "coordinator/text/tokenizer.hpp"

namespace tandem::grammar {

/// For a reply that starts in reasoning: after `tokens` of it, makes the model close it and answer.
class ThinkingBudget final : public engine::Constraint {
 public:
  /// `inner` applies throughout, unless it is null. The tokenizer must outlive this.
  ThinkingBudget(int tokens, const Tokenizer& tokenizer, std::shared_ptr<engine::Constraint> inner);

  bool accept(int token) override;
  bool fill_mask(std::span<std::uint32_t> words) override;

 private:
  [[nodiscard]] bool is_closing() const;

  int tokens_left_;
  const Tokenizer& tokenizer_;
  std::shared_ptr<engine::Constraint> inner_;
  std::vector<int> closing_;  ///< The tokens that end the reasoning.
  std::size_t closed_ = 0;    ///< How many of them are written.
  bool reasoning_ = true;
  std::string tail_;  ///< The reasoning's last bytes.
};

}  // namespace tandem::grammar
