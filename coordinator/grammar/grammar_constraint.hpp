#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "coordinator/engine/constraint.hpp"
#include "coordinator/grammar/token_index.hpp"

namespace tandem::grammar {

/// What all of a model's constraints share.
struct TokenTables {
  const Tokenizer& tokenizer;
  std::vector<int> stop_tokens;
  std::once_flag indexed{};
  std::optional<TokenIndex> index{};
};

/// Holds a reply to its grammar. The reply may be anything valid until the model draws a token that is not. From then
/// on it is steered (see JsonCursor), since a model that has lost its way would wander through odd spellings.
class GrammarConstraint final : public engine::Constraint {
 public:
  GrammarConstraint(std::shared_ptr<const Grammar> grammar, std::shared_ptr<TokenTables> tokens);

  bool accept(int token) override;
  void fill_mask(std::span<std::uint32_t> mask, const std::stop_token& cancelled) override;

 private:
  enum class Verdict : std::uint8_t { kTaken, kRefused, kUnfinished };

  /// Moves the cursor only for kTaken. Before each byte, it asks whether to give up.
  template <typename GivesUp>
  Verdict advance(ReplyCursor& cursor, int token, const GivesUp& gives_up) const;

  std::shared_ptr<const Grammar> grammar_;
  std::shared_ptr<TokenTables> tokens_;
  ReplyCursor cursor_;
  std::optional<int> declined_;      ///< By accept(), and not known to be wrong.
  std::optional<int> unread_;        ///< Accepted by its mask, but too costly to move the cursor by.
  std::vector<std::uint32_t> mask_;  ///< For the next token, or empty.
};

}  // namespace tandem::grammar
