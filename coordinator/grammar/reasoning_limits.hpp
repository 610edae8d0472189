#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/engine/constraint.hpp"

namespace tandem {
class Tokenizer;
}

namespace tandem::grammar {

/// For a reply that starts in reasoning. It makes the model close the reasoning and answer, when its budget is spent
/// or when it would end its turn there.
class ReasoningLimits final : public engine::Constraint {
 public:
  struct Rules {
    std::optional<int> budget{};     ///< In tokens.
    std::vector<int> stop_tokens{};  ///< They cannot come before the answer has begun.
    bool may_end_on_call = false;  ///< Reasoning that ends on a call needs no answer, since the parser takes the call.
  };

  /// `inner` applies throughout, unless it is null. The tokenizer must outlive this.
  ReasoningLimits(Rules rules, const Tokenizer& tokenizer, std::shared_ptr<engine::Constraint> inner);

  bool accept(int token) override;
  void fill_mask(std::span<std::uint32_t> mask, const std::stop_token& cancelled) override;

 private:
  [[nodiscard]] bool is_closing() const;
  [[nodiscard]] bool may_stop() const;

  Rules rules_;
  std::optional<int> tokens_left_ = rules_.budget;
  const Tokenizer& tokenizer_;
  std::shared_ptr<engine::Constraint> inner_;
  std::vector<int> closing_;  ///< The tokens that end the reasoning.
  std::size_t closed_ = 0;    ///< How many of them are written.
  bool reasoning_ = true;
  bool owes_answer_ = false;  ///< The reasoning was closed for the model, which has written only space since.
  std::string tail_;          ///< The reasoning's last bytes.
};

}  // namespace tandem::grammar
