// Which drafter a server uses. Most code only passes this along.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tandem::proto {

enum class DrafterKind : std::uint8_t { kNone, kMtp };
inline constexpr DrafterKind kDefaultDrafter = DrafterKind::kMtp;

inline std::string_view name_of(DrafterKind kind) { return std::array{"none", "MTP"}.at(static_cast<int>(kind)); }

struct DrafterSpec {
  DrafterKind kind = DrafterKind::kNone;
  std::string path{};             ///< Of its weights, if the model's file lacks them.
  bool as_stored = false;         ///< If false, its matrices are rounded to 4 bits while they load.
  std::vector<int> vocabulary{};  ///< The tokens that it may draft, ascending.

  /// Whether its tensors are among the model's own, in the TensorTable.
  [[nodiscard]] bool is_layer() const { return kind == DrafterKind::kMtp; }
  [[nodiscard]] bool is_stored_layer() const { return is_layer() && as_stored; }
  /// For open_model().
  [[nodiscard]] std::string layer_path() const { return is_layer() ? path : ""; }
};

}  // namespace tandem::proto
