// How attention's keys and values are stored. kernels/attention.hpp has the constants that are named here.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace tandem {

/// In all but kF16, a value is a code times its group's FP16 scale, and q and k are first turned by the normalized
/// Sylvester Hadamard matrix, which keeps scores and spreads outliers.
enum class KvType : std::uint8_t {
  kF16,
  /// Keys and values in groups of kKvGroup, as round(value / scale), with the scale = largest magnitude / 127.
  kInt8,
  /// Keys as in kInt8. Values in groups of kValue4Group, as round(value / scale) within -8..7, where the scale is the
  /// value of the largest magnitude (the positive one in a tie) / -8.
  kRk8V4,
  /// Values as in kRk8V4. Keys in groups of kKvGroup, as the nearest of key_levels() to value * kLevelsPerRms / the
  /// group's root mean square. The scale is sum(value^2) / sum(value * level), so that scores do not shrink.
  kRk4V4,
};

/// As --kv-dtype has them, in the order of KvType.
inline constexpr std::array<std::string_view, 4> kKvTypeNames{"f16", "int8", "rk8v4", "rk4v4"};

inline std::string_view name_of(KvType type) { return kKvTypeNames.at(static_cast<int>(type)); }

}  // namespace tandem
