// Some files store a matrix for another input than the model's own: reordered, scaled or rotated.
#pragma once

#include <span>
#include <vector>

namespace tandem {

inline constexpr int kMaxHadamardSize = 4096;

/// The stored matrix multiplies H(v), where v[c] = factors[c] * x[columns[c]]. The default changes nothing.
struct InputMap {
  std::vector<int> columns{};    ///< Empty if they are in order. A negative one stands for a zero.
  std::vector<float> factors{};  ///< Empty if all are 1.
  /// H is the normalized Sylvester-Hadamard transform of each run of this many values, a power of two.
  int hadamard_size = 1;

  bool operator==(const InputMap&) const = default;
  [[nodiscard]] bool empty() const { return columns.empty() && factors.empty() && hadamard_size == 1; }

  /// Fills `mapped`, which is as long as a stored row.
  void apply(const float* x, std::span<float> mapped) const;
  /// Turns a stored row into the one that multiplies x itself. `columns` must be a permutation.
  void restore(std::span<float> row) const;
};

}  // namespace tandem
