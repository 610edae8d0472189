// Safetensors and .ninfer files keep a quantized matrix's codes, scales and zero points apart, each in its own way. A
// reader says where they lie, and they are gathered into blocks while the matrix loads. No weight is rounded again.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "common/quant/codes.hpp"
#include "common/quant/stored_matrix.hpp"

namespace tandem {

enum class Number : std::uint8_t { kF32, kF16, kBF16, kE4M3, kE8M0 };

/// `bytes` needs no alignment.
float read_number(Number type, const std::byte* bytes);

/// Codes are read in runs of this many, which are whole bytes.
inline constexpr int kCodeRun = 8;

/// Reads whole runs of codes of up to 8 `bits` from a stream that fills each byte from its lowest bit up.
void unpack_bits(const std::byte* stream, int bits, std::span<std::uint8_t> codes);

/// Weight = level(code) * scale * row scale. The functions follow the rules of a RowWriter.
struct Planes {
  std::string name;  ///< As StoredMatrix::source_type.
  int rows = 0;
  int columns = 0;
  Coding coding{};  ///< Its kind, bits and zero.
  /// Reads unsigned codes, in whole runs from the start of one.
  std::function<void(int row, int first, std::span<std::uint8_t> codes)> codes{};

  int group = 0;  ///< Columns that share a scale and a zero point.
  Number scale_type = Number::kF16;
  std::function<const std::byte*(int row, int group)> scale{};
  std::function<int(int row, int group)> zero{};  ///< Empty if it is `coding.zero` everywhere.
  std::vector<float> row_scales{};
  std::vector<std::span<const std::byte>> sources{};
};

/// In the smallest block type that holds the weights, with codes of at least `least_bits` if they are plain integers.
/// Where there is none, as for groups of fewer than 32 integers, they are decoded to F32.
StoredMatrix to_matrix(Planes planes, int least_bits = 0);

}  // namespace tandem
