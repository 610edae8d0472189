// Which kinds of draft a server uses.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/model/model_file.hpp"
#include "proto/startup.hpp"

namespace tandem::engine {

struct SpeculationOptions {
  std::string mode;                 ///< --spec: "off", a drafter, or empty if it was not given.
  std::optional<int> draft_tokens;  ///< --draft-tokens; unset is auto.
  bool lookup = true;               ///< False with --no-lookup.
};

struct Speculation {
  proto::DrafterKind drafter = proto::DrafterKind::kNone;
  std::vector<int> draft_vocabulary{};  ///< For proto::Measure.
  std::optional<int> draft_tokens{};    ///< Unset is auto.
  bool lookup = false;

  [[nodiscard]] bool has_drafter() const { return drafter != proto::DrafterKind::kNone; }
  /// For proto::Measure::speculative.
  [[nodiscard]] bool any() const { return has_drafter() || lookup; }
};

/// Decides what the drafter that was found allows of the options, and logs it.
Speculation plan_speculation(const SpeculationOptions& options, proto::DrafterKind drafter, const TextAssets& text);

}  // namespace tandem::engine
