// Attention as its contract has it, in FP64, on keys and values that are rounded as each KV type stores them.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "tests/kernels/support/device.hpp"

namespace tandem::kernels::test::attention {

inline constexpr int kTokens = 509;  ///< Different inputs. A prime, so that they do not repeat with any tile or page.
/// Where rotary offsets begin. One that all keys share would cancel out.
inline constexpr int kJump = 64;

using Head = std::array<double, kHeadDim>;
using StoredHead = std::array<float, kHeadDim>;

struct Setup {
  int query_heads;
  int kv_heads;
  KvType type;
  int capacity = 384;  ///< Of a slot, in tokens.
  int first_key = 0;
  float gain = 1.25F;     ///< Of both norms. Its square is the scores' deviation.
  int shared_pages = 0;   ///< If not 0, all slots hold the same tokens, and this many of the same pages.
  int rope_offset = 0;    ///< From index kJump on, in slot 0. The other slots have less.
  bool pictures = false;  ///< Every row has its own time, row and column.
  float yarn_factor = 1;

  [[nodiscard]] int offset_at(int slot, int index) const { return index < kJump ? 0 : rope_offset / (1 + slot); }
  [[nodiscard]] int rotary_position(int slot, int index, int axis) const {
    return pictures ? std::array{index / 50, index / 7, 40 + index % 7}[axis] : index + offset_at(slot, index);
  }

  [[nodiscard]] int key_column(int head) const { return (2 * query_heads + head) * kHeadDim; }
  [[nodiscard]] int value_column(int head) const { return key_column(kv_heads + head); }
  [[nodiscard]] int pages() const { return ceil_div(capacity, kPageTokens); }

  [[nodiscard]] std::string describe() const {
    return text(query_heads, "/", kv_heads, " heads, ", kKvTypeNames[static_cast<int>(type)],
                first_key != 0 ? text(", first_key ", first_key) : "",
                rope_offset != 0 ? text(", offset ", rope_offset) : "", pictures ? ", M-RoPE" : "");
  }
};

template <typename T>
double int8_step(const T* group) {
  double largest = 0;
  for (int i = 0; i < kKvGroup; ++i) largest = std::max<double>(largest, std::abs(group[i]));
  return rounded_to_half(largest / 127);
}

// Each of these replaces a vector by what its codes stand for.

inline void round_to_bytes(Head& head) {
  for (int first = 0; first < kHeadDim; first += kKvGroup) {
    const double step = int8_step(&head[first]);
    for (double& value : std::span(&head[first], kKvGroup)) value = std::rint(value / step) * step;
  }
}

inline void round_to_nibbles(Head& head) {
  for (int first = 0; first < kHeadDim; first += kValue4Group) {
    const std::span group(&head[first], kValue4Group);
    const auto [low, high] = std::ranges::minmax(group);
    const double step = rounded_to_half((high >= -low ? high : low) / -8);
    for (double& value : group) value = std::clamp(std::rint(value / step), -8.0, 7.0) * step;
  }
}

inline void round_to_levels(Head& head) {
  for (int first = 0; first < kHeadDim; first += kKvGroup) {
    const std::span group(&head[first], kKvGroup);
    const double squares = sum_of_squares(group.data(), kKvGroup);
    double products = 0;
    for (double& value : group) {
      const double wanted = value * kLevelsPerRms / std::sqrt(squares / kKvGroup);
      const int level = std::ranges::min(key_levels(), {}, [&](int candidate) { return std::abs(candidate - wanted); });
      products += value * level;
      value = level;
    }
    const double step = rounded_to_half(squares / products);
    for (double& value : group) value *= step;
  }
}

struct Inputs {
  explicit Inputs(const Setup& setup)
      : tokens(Random(1).matrix(kTokens, setup.value_column(setup.kv_heads), 4)),
        query_norm(Random(2).normals(kHeadDim, setup.gain - 1, 0.2F)),
        key_norm(Random(3).normals(kHeadDim, setup.gain - 1, 0.2F)),
        rope(yarn_rope(1e7F, 262144, setup.yarn_factor)) {
    for (int token = 0; token < kTokens; ++token) {
      for (int column = setup.value_column(0); column < tokens.columns; column += kKvGroup) {
        avoid_ties(tokens[token] + column);
      }
    }
  }

  /// Moves values that lie halfway between two int8 codes, which a backend may round either way.
  static void avoid_ties(float* group) {
    const double step = int8_step(group);
    for (float& value : std::span(group, kKvGroup)) {
      const double code = std::trunc(value / step);
      if (std::abs(std::abs(value / step - code) - 0.5) < 0.1) value = on_grid(code * step);
    }
  }

  Matrix<float> tokens;
  std::vector<float> query_norm;
  std::vector<float> key_norm;
  Rope rope;
};

/// The Sylvester construction: H(2n) = [H(n) H(n); H(n) -H(n)] / sqrt(2).
inline void hadamard(std::span<double> values) {
  const std::size_t half = values.size() / 2;
  for (std::size_t i = 0; i < half; ++i) {
    const double sum = (values[i] + values[half + i]) * M_SQRT1_2;
    values[half + i] = (values[i] - values[half + i]) * M_SQRT1_2;
    values[i] = sum;
  }
  if (half == 1) return;
  hadamard(values.first(half));
  hadamard(values.last(half));
}

inline Head normalized(const float* raw, const std::vector<float>& norm) {
  const double rms = std::sqrt(sum_of_squares(raw, kHeadDim) / kHeadDim + kEpsilon);
  Head head;
  for (int i = 0; i < kHeadDim; ++i) head[i] = raw[i] / rms * (1.0 + norm[i]);
  return head;
}

class Oracle {
 public:
  Oracle(const Setup& setup, const Inputs& inputs)
      : setup_(setup), inputs_(inputs), entries_(std::size_t(kMaxSlots) * setup.kv_heads) {}

  void store(int slot, int position, const float* token) {
    for (int head = 0; head < setup_.kv_heads; ++head) {
      Head value;
      std::copy_n(token + setup_.value_column(head), kHeadDim, value.begin());
      std::vector<Entry>& entries = entries_[slot * setup_.kv_heads + head];
      entries.resize(position);
      entries.push_back({stored(turned(token + setup_.key_column(head), inputs_.key_norm, slot, position), true),
                         stored(value, false)});
    }
  }

  void compare(Comparison& comparison, int slot, int position, const float* token, const Matrix<Half>& out, int row,
               int head) const {
    const float* raw_query = token + 2 * head * kHeadDim;
    const Head query = turned(raw_query, inputs_.query_norm, slot, position);
    const auto& entries = entries_[slot * setup_.kv_heads + head / (setup_.query_heads / setup_.kv_heads)];
    Head sums{};
    Head squares{};
    double total = 0;
    for (int index = setup_.first_key; index <= position; ++index) {
      const Entry& entry = entries[index];
      const double weight = std::exp(dot(query.data(), entry.key.data(), kHeadDim) / 16);
      total += weight;
      for (int i = 0; i < kHeadDim; ++i) {
        const double term = weight * entry.value[i];
        sums[i] += term;
        squares[i] += term * term;
      }
    }
    for (int i = 0; i < kHeadDim; ++i) {
      const double gate = sigmoid(raw_query[kHeadDim + i]);
      const double size = std::max({std::abs(sums[i]), std::sqrt(squares[i]), total / 100}) / total;
      const int column = head * kHeadDim + i;
      comparison.add(row, column, to_float(out[row][column]), gate * sums[i] / total, gate * size + 1e-4);
    }
  }

 private:
  struct Entry {
    StoredHead key;
    StoredHead value;
  };

  [[nodiscard]] Head turned(const float* raw, const std::vector<float>& norm, int slot, int index) const {
    Head head = normalized(raw, norm);
    for (int i = 0; i < kRotaryPairs; ++i) {
      const double angle = setup_.rotary_position(slot, index, i % 3) * double{inputs_.rope.frequencies[i]};
      const double a = head[i] * inputs_.rope.magnitude;
      const double b = head[i + kRotaryPairs] * inputs_.rope.magnitude;
      head[i] = a * std::cos(angle) - b * std::sin(angle);
      head[i + kRotaryPairs] = b * std::cos(angle) + a * std::sin(angle);
    }
    if (setup_.type != KvType::kF16) hadamard(head);
    return head;
  }

  [[nodiscard]] StoredHead stored(Head head, bool is_key) const {
    if (setup_.type == KvType::kF16) {
      std::ranges::transform(head, head.begin(), rounded_to_half);
    } else if (is_key) {
      setup_.type == KvType::kRk4V4 ? round_to_levels(head) : round_to_bytes(head);
    } else {
      setup_.type == KvType::kInt8 ? round_to_bytes(head) : round_to_nibbles(head);
    }
    StoredHead values;
    std::ranges::copy(head, values.begin());
    return values;
  }

  const Setup& setup_;
  const Inputs& inputs_;
  std::vector<std::vector<Entry>> entries_;  ///< [slot, KV head][index].
};

}  // namespace tandem::kernels::test::attention
