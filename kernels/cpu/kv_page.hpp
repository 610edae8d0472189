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

class Int8Page {
 public:
  void store(int token, const float* key, const float* value, SaturationCount& saturations) {
    std::int8_t key_codes[kHeadDim];
    std::int8_t value_codes[kHeadDim];
    for (int group = 0; group < kGroups; ++group) {
      const int first = group * kKvGroup;
      key_scales_[group][token] = quantize(key + first, key_codes + first, saturations);
      value_scales_[group][token] = quantize(value + first, value_codes + first, saturations);
    }
    codes_.put(token, key_codes, value_codes);
  }

  void decode(DecodedPage& __restrict out) const {
    for (int group = 0; group < kGroups; ++group) {
      decode_keys(group, out);
      decode_values(group, out);
    }
  }

 private:
  static constexpr int kGroups = kHeadDim / kKvGroup;
  static constexpr float kLargestCode = 127;

  /// Returns the scale of one group, which is NaN if a value is.
  static Half quantize(const float* values, std::int8_t* codes, SaturationCount& saturations) {
    std::uint32_t largest = 0;  // Magnitudes are ordered like their bits, with NaN on top.
    for (int i = 0; i < kKvGroup; ++i) largest = std::max(largest, std::bit_cast<std::uint32_t>(std::abs(values[i])));
    const float exact = std::bit_cast<float>(largest) / kLargestCode;
    Half stored{};
    narrow(&exact, 1, &stored, saturations);
    const float step = to_float(stored);
    for (int i = 0; i < kKvGroup; ++i) {
      const float code = step > 0 ? std::clamp(std::nearbyint(values[i] / step), -kLargestCode, kLargestCode) : 0;
      codes[i] = static_cast<std::int8_t>(code);
    }
    return stored;
  }

  // `unroll 1` keeps a short loop whole, or else the loop around it would be vectorized, by shuffles.
  void decode_keys(int group, DecodedPage& __restrict out) const {
    float steps[kPageTokens];
    widen(key_scales_[group], kPageTokens, steps);
    for (int panel = 0; panel < kPageTokens / kPanelColumns; ++panel) {
      for (int dim = group * kKvGroup; dim < (group + 1) * kKvGroup; ++dim) {
#pragma GCC unroll 1
        for (int i = 0; i < kPanelColumns; ++i) {
          out.keys[panel][dim][i] = steps[panel * kPanelColumns + i] * static_cast<float>(codes_.keys[panel][dim][i]);
        }
      }
    }
  }

  void decode_values(int group, DecodedPage& __restrict out) const {
    constexpr int kGroupPanels = kKvGroup / kPanelColumns;
    float steps[kPageTokens];
    widen(value_scales_[group], kPageTokens, steps);
    for (int panel = group * kGroupPanels; panel < (group + 1) * kGroupPanels; ++panel) {
      for (int token = 0; token < kPageTokens; ++token) {
#pragma GCC unroll 1
        for (int i = 0; i < kPanelColumns; ++i) {
          out.values[panel][token][i] = steps[token] * static_cast<float>(codes_.values[panel][token][i]);
        }
      }
    }
  }

  PagePanels<std::int8_t> codes_;
  Half key_scales_[kGroups][kPageTokens];
  Half value_scales_[kGroups][kPageTokens];
};

static_assert(sizeof(F16Page) == head_page_bytes(KvType::kF16));
static_assert(sizeof(Int8Page) == head_page_bytes(KvType::kInt8));

}  // namespace tandem::kernels::cpu
