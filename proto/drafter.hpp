// Which drafter a server uses. Most code only passes this along.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/limits.hpp"

namespace tandem::proto {

enum class DrafterKind : std::uint8_t { kNone, kMtp, kDflash };
inline constexpr DrafterKind kDefaultDrafter = DrafterKind::kMtp;

inline std::string_view name_of(DrafterKind kind) {
  return std::array{"none", "MTP", "DFlash2"}.at(static_cast<int>(kind));
}

/// For one sequence in a round.
constexpr int most_drafts(DrafterKind kind) {
  return kind == DrafterKind::kDflash ? kMaxSequenceRows - 1 : kind == DrafterKind::kMtp ? kMaxDrafts : 0;
}

struct DrafterSpec {
  DrafterKind kind = DrafterKind::kNone;
  std::string path{};             ///< Of its weights, unless the model's reader finds them.
  bool as_stored = false;         ///< If false, its matrices are rounded to 4 bits while they load.
  std::vector<int> vocabulary{};  ///< The tokens that it may draft, ascending.

  /// Whether its tensors are among the model's own, in the TensorTable.
  [[nodiscard]] bool is_layer() const { return kind == DrafterKind::kMtp; }
  [[nodiscard]] bool is_stored_layer() const { return is_layer() && as_stored; }
  /// For open_model().
  [[nodiscard]] std::string layer_path() const { return is_layer() ? path : ""; }
};

}  // namespace tandem::proto
