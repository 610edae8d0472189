// How one KV head's keys and values lie in a page. Attention streams both as slabs (mma.cuh): keys with a row for each
// token, and values transposed, with a row for each dimension.
#pragma once

#include <type_traits>

#include "kernels/attention.hpp"
#include "kernels/cuda/mma.cuh"

namespace tandem::kernels::cuda {

/// 32 rows, ordered so that the 16-byte loads of either primitive cover whole 128-byte lines.
template <typename Element, int kColumns>
struct alignas(16) PageRows {
  static constexpr int kVectorColumns = 16 / sizeof(Element);
  Element vectors[kColumns / kVectorColumns][kSlabRows][kVectorColumns];

  __device__ Element* at(int row, int column) {
    return &vectors[column / kVectorColumns][row % 4 * 8 + row / 4][column % kVectorColumns];
  }
};

inline constexpr int kKvGroups = kHeadDim / kKvGroup;

template <typename Stored>
struct PageElements {
  using Element = Stored;
  PageRows<Element, kHeadDim> keys[kPageTokens / kSlabRows];
  PageRows<Element, kPageTokens> values[kHeadDim / kSlabRows];
};

struct HalfPage : PageElements<half> {
  static constexpr bool kQuantized = false;
};

/// Codes are stored plus 128.
struct Int8Page : PageElements<std::uint8_t> {
  static constexpr bool kQuantized = true;
  half key_scales[kKvGroups][kPageTokens];
  half value_scales[kKvGroups][kPageTokens];
};

static_assert(sizeof(HalfPage) == head_page_bytes(KvType::kF16) && sizeof(Int8Page) == head_page_bytes(KvType::kInt8));

/// The pages of one KV head of one sequence.
template <typename Page>
struct HeadPages {
  Page* first;
  const int* table;
  int kv_heads;

  __device__ HeadPages(const Attention& op, int slot, int kv_head)
      : first(reinterpret_cast<Page*>(op.pages.data) + kv_head),
        table(op.pages.table + slot * op.pages.table_stride),
        kv_heads(op.kv_heads) {}

  [[nodiscard]] __device__ int number_of(int token) const { return table[token / kPageTokens]; }
  [[nodiscard]] __device__ Page& operator[](int number) const { return first[std::ptrdiff_t{number} * kv_heads]; }
};

template <typename Visitor>
void with_page_type(KvType type, Visitor visit) {
  type == KvType::kF16 ? visit(std::type_identity<HalfPage>{}) : visit(std::type_identity<Int8Page>{});
}

}  // namespace tandem::kernels::cuda
