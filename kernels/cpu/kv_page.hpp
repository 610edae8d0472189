// One KV head's part of a page. Keys and values lie in the panels that add_panel_product() reads, so that decoding a
// page moves nothing around.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "kernels/attention.hpp"
#include "kernels/cpu/math.hpp"
#include "kernels/cpu/products.hpp"

namespace tandem::kernels::cpu {

inline constexpr float kInverseRootHeadDim = 1.0F / 16;

/// The fast Walsh-Hadamard transform, normalized. It is its own inverse.
inline void hadamard(float* head) {
#pragma GCC unroll 8
  for (int distance = 1; distance < kHeadDim; distance *= 2) {
    for (int block = 0; block < kHeadDim; block += 2 * distance) {
      for (int i = block; i < block + distance; ++i) {
        const float first = head[i];
        head[i] = first + head[i + distance];
        head[i + distance] = first - head[i + distance];
      }
    }
  }
  scale(head, kHeadDim, kInverseRootHeadDim);
}

template <typename T>
struct PagePanels {
  T keys[kPageTokens / kPanelColumns][kHeadDim][kPanelColumns];    ///< K^T: a column is a token.
  T values[kHeadDim / kPanelColumns][kPageTokens][kPanelColumns];  ///< V: a row is a token.

  void put(int token, const T* key, const T* value) {
    for (int dim = 0; dim < kHeadDim; ++dim) keys[token / kPanelColumns][dim][token % kPanelColumns] = key[dim];
    for (int dim = 0; dim < kHeadDim; ++dim) values[dim / kPanelColumns][token][dim % kPanelColumns] = value[dim];
  }
};

using DecodedPage = PagePanels<float>;

class F16Page {
 public:
  void store(int token, const float* key, const float* value, SaturationCount& saturations) {
    Half narrow_key[kHeadDim];
    Half narrow_value[kHeadDim];
    narrow(key, kHeadDim, narrow_key, saturations);
    narrow(value, kHeadDim, narrow_value, saturations);
    halves_.put(token, narrow_key, narrow_value);
  }

  void decode(DecodedPage& out) const {
    widen(&halves_.keys[0][0][0], kPageTokens * kHeadDim, &out.keys[0][0][0]);
    widen(&halves_.values[0][0][0], kPageTokens * kHeadDim, &out.values[0][0][0]);
  }

 private:
  PagePanels<Half> halves_;
};

/// NaN if a value is.
inline float largest_magnitude(const float* values, int count) {
  std::uint32_t largest = 0;  // Magnitudes are ordered like their bits, with NaN on top.
  for (int i = 0; i < count; ++i) largest = std::max(largest, std::bit_cast<std::uint32_t>(std::abs(values[i])));
  return std::bit_cast<float>(largest);
}

inline Half narrow_scale(float exact, SaturationCount& saturations) {
  Half stored{};
  narrow(&exact, 1, &stored, saturations);
  return stored;
}

/// A way to quantize: the size of a group and of a code, how to encode a group, and the number that a code stands for.
/// encode() returns the scale, which is NaN if a value is.
struct Bytes {
  static constexpr int kGroup = kKvGroup;
  static constexpr int kBits = 8;
  static constexpr float kLargestCode = 127;

  static Half encode(const float* values, std::uint8_t* codes, SaturationCount& saturations) {
    const Half stored = narrow_scale(largest_magnitude(values, kGroup) / kLargestCode, saturations);
    const float step = to_float(stored);
    for (int i = 0; i < kGroup; ++i) {
      const float code = step > 0 ? std::clamp(std::nearbyint(values[i] / step), -kLargestCode, kLargestCode) : 0;
      codes[i] = static_cast<std::int8_t>(code);
    }
    return stored;
  }

  static float number(std::uint8_t code) { return static_cast<std::int8_t>(code); }
};

struct Nibbles {
  static constexpr int kGroup = kValue4Group;
  static constexpr int kBits = 4;

  static Half encode(const float* values, std::uint8_t* codes, SaturationCount& saturations) {
    const float largest = largest_magnitude(values, kGroup);
    const bool positive = std::find(values, values + kGroup, largest) != values + kGroup;
    const Half stored = narrow_scale(largest / (positive ? -8.0F : 8.0F), saturations);
    const float step = to_float(stored);
    for (int i = 0; i < kGroup; ++i) {
      const float code = std::abs(step) > 0 ? std::nearbyint(values[i] / step) : 0;
      codes[i] = static_cast<std::uint8_t>(8 + std::clamp(code, -8.0F, 7.0F));
    }
    return stored;
  }

  static float number(std::uint8_t code) { return static_cast<float>(code - 8); }
};

struct Levels {
  static constexpr int kGroup = kKvGroup;
  static constexpr int kBits = 4;
  static constexpr std::array kLevels = key_levels();

  static Half encode(const float* values, std::uint8_t* codes, SaturationCount& saturations) {
    const float squares = sum_of_squares(values, kGroup);
    const float unit = std::sqrt(squares / kGroup) / kLevelsPerRms;
    float products = 0;
    for (int i = 0; i < kGroup; ++i) {
      int code = 0;
      for (int j = 1; j < 16; ++j)
        code += 2 * values[i] > unit * static_cast<float>(kLevels[j - 1] + kLevels[j]) ? 1 : 0;
      codes[i] = static_cast<std::uint8_t>(code);
      products += values[i] * number(codes[i]);
    }
    return narrow_scale(squares == 0 ? 0 : squares / products, saturations);
  }

  static float number(std::uint8_t code) { return static_cast<float>(kLevels[code]); }
};

/// With 4-bit codes a byte holds the dimensions d and d + kHeadDim / 2, so no two tokens share one.
template <typename Keys, typename Values>
class ScaledPage {
 public:
  void store(int token, const float* key, const float* value, SaturationCount& saturations) {
    std::uint8_t codes[kHeadDim];
    encode<Keys>(key, token, codes, key_scales_, saturations);
    for (int dim = 0; dim < kBytes<Keys>; ++dim) keys_[token / kPanelColumns][dim][token % kPanelColumns] = codes[dim];
    encode<Values>(value, token, codes, value_scales_, saturations);
    for (int dim = 0; dim < kBytes<Values>; ++dim)
      values_[dim / kPanelColumns][token][dim % kPanelColumns] = codes[dim];
  }

  void decode(DecodedPage& __restrict out) const {
    for (int group = 0; group < kHeadDim / Keys::kGroup; ++group) decode_keys(group, out);
    for (int group = 0; group < kHeadDim / Values::kGroup; ++group) decode_values(group, out);
  }

 private:
  template <typename Codes>
  static constexpr int kBytes = kHeadDim * Codes::kBits / 8;

  template <typename Codes>
  static void encode(const float* head, int token, std::uint8_t* codes, Half (*scales)[kPageTokens],
                     SaturationCount& saturations) {
    for (int first = 0; first < kHeadDim; first += Codes::kGroup) {
      scales[first / Codes::kGroup][token] = Codes::encode(head + first, codes + first, saturations);
    }
    for (int dim = kBytes<Codes>; dim < kHeadDim; ++dim) codes[dim - kBytes<Codes>] |= codes[dim] << 4U;
  }

  /// The number for dimension `dim`, out of the byte that holds it.
  template <typename Codes>
  static float number(std::uint8_t byte, int dim) {
    return Codes::number(Codes::kBits == 8 ? byte : byte >> (dim / kBytes<Codes> * 4) & 15);
  }

  // `unroll 1` keeps a short loop whole, or else the loop around it would be vectorized, by shuffles.
  void decode_keys(int group, DecodedPage& __restrict out) const {
    float steps[kPageTokens];
    widen(key_scales_[group], kPageTokens, steps);
    for (int panel = 0; panel < kPageTokens / kPanelColumns; ++panel) {
      for (int dim = group * Keys::kGroup; dim < (group + 1) * Keys::kGroup; ++dim) {
        const std::uint8_t* bytes = keys_[panel][dim % kBytes<Keys>];
#pragma GCC unroll 1
        for (int i = 0; i < kPanelColumns; ++i) {
          out.keys[panel][dim][i] = steps[panel * kPanelColumns + i] * number<Keys>(bytes[i], dim);
        }
      }
    }
  }

  void decode_values(int group, DecodedPage& __restrict out) const {
    static_assert(Values::kGroup % kPanelColumns == 0);
    float steps[kPageTokens];
    widen(value_scales_[group], kPageTokens, steps);
    for (int dim = group * Values::kGroup; dim < (group + 1) * Values::kGroup; dim += kPanelColumns) {
      for (int token = 0; token < kPageTokens; ++token) {
        const std::uint8_t* bytes = values_[dim % kBytes<Values> / kPanelColumns][token];
#pragma GCC unroll 1
        for (int i = 0; i < kPanelColumns; ++i) {
          out.values[dim / kPanelColumns][token][i] = steps[token] * number<Values>(bytes[i], dim);
        }
      }
    }
  }

  std::uint8_t keys_[kPageTokens / kPanelColumns][kBytes<Keys>][kPanelColumns];
  std::uint8_t values_[kBytes<Values> / kPanelColumns][kPageTokens][kPanelColumns];
  Half key_scales_[kHeadDim / Keys::kGroup][kPageTokens];
  Half value_scales_[kHeadDim / Values::kGroup][kPageTokens];
};

using Int8Page = ScaledPage<Bytes, Bytes>;
using Rk8V4Page = ScaledPage<Bytes, Nibbles>;
using Rk4V4Page = ScaledPage<Levels, Nibbles>;

static_assert(sizeof(F16Page) == head_page_bytes(KvType::kF16));
static_assert(sizeof(Int8Page) == head_page_bytes(KvType::kInt8));
static_assert(sizeof(Rk8V4Page) == head_page_bytes(KvType::kRk8V4));
static_assert(sizeof(Rk4V4Page) == head_page_bytes(KvType::kRk4V4));

/// Calls `function` with item `index` of a layer's [page][KV head].
template <typename Function>
void visit_head_page(const KvPages& pages, std::ptrdiff_t index, const Function& function) {
  switch (pages.type) {
    case KvType::kF16:
      return function(reinterpret_cast<F16Page*>(pages.data)[index]);
    case KvType::kInt8:
      return function(reinterpret_cast<Int8Page*>(pages.data)[index]);
    case KvType::kRk8V4:
      return function(reinterpret_cast<Rk8V4Page*>(pages.data)[index]);
    case KvType::kRk4V4:
      return function(reinterpret_cast<Rk4V4Page*>(pages.data)[index]);
  }
}

}  // namespace tandem::kernels::cpu
