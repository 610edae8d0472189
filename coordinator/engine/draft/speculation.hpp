// Which kinds of draft a server uses.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/model/model_file.hpp"

namespace tandem::engine {

struct SpeculationOptions {
  std::string mode;                 ///< --spec: "off", "mtp", or empty if it was not given.
  std::optional<int> draft_tokens;  ///< --draft-tokens; unset is auto.
  bool lookup = true;               ///< False with --no-lookup.
};

struct Speculation {
  std::vector<int> draft_vocabulary;  ///< For proto::Measure. Empty means no MTP drafts.
  std::optional<int> draft_tokens;    ///< Unset is auto.
  bool lookup = false;

  [[nodiscard]] bool mtp() const { return !draft_vocabulary.empty(); }
  /// For proto::Measure::speculative.
  [[nodiscard]] bool any() const { return mtp() || lookup; }
};

/// Decides what the model allows of the options, and logs it.
Speculation plan_speculation(const SpeculationOptions& options, bool model_has_mtp, const TextAssets& text);

}  // namespace tandem::engine
