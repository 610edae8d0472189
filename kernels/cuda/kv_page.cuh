// How one KV head's keys and values lie in a page. Attention streams both as slabs (mma.cuh): keys with a row for each
// token, and values transposed, with a row for each dimension.
#pragma once

#include <type_traits>

#include "kernels/cuda/kv_codes.cuh"
#include "kernels/cuda/mma.cuh"

namespace tandem::kernels::cuda {

/// 32 rows, ordered so that the 16-byte loads of either primitive cover whole 128-byte lines.
template <typename Codes, int kColumns>
struct alignas(16) PageRows {
  using Piece = typename Codes::Piece;
  static constexpr int kVectorPieces = 16 / sizeof(Piece);
  static constexpr int kVectorColumns = kVectorPieces * kPieceColumns;
  Piece vectors[kColumns / kVectorColumns][kSlabRows][kVectorPieces];

  /// The piece that holds a column.
  __device__ Piece& at(int row, int column) {
    return vectors[column / kVectorColumns][row % 4 * 8 + row / 4][column % kVectorColumns / kPieceColumns];
  }
};

inline constexpr int kKvGroups = kHeadDim / kKvGroup;

template <typename KeyCodes, typename ValueCodes>
struct PageCodes {
  using Keys = KeyCodes;
  using Values = ValueCodes;
  /// The FP16 scales of kKvGroup dimensions of one token's value, which are one or two.
  using ValueScales = std::conditional_t<Values::kGroup == kKvGroup, std::uint16_t, std::uint32_t>;

  PageRows<Keys, kHeadDim> keys[kPageTokens / kSlabRows];
  PageRows<Values, kPageTokens> values[kHeadDim / kSlabRows];
};

struct HalfPage : PageCodes<Halves, Halves> {
  static constexpr bool kQuantized = false;

  /// The 8 dimensions of a token's key from `dim` on, as FP16.
  __device__ uint4 key_piece(int token, int dim) { return keys[token / kSlabRows].at(token % kSlabRows, dim); }
};

template <typename KeyCodes, typename ValueCodes>
struct ScaledPage : PageCodes<KeyCodes, ValueCodes> {
  static constexpr bool kQuantized = true;
  half key_scales[kKvGroups][kPageTokens];
  typename PageCodes<KeyCodes, ValueCodes>::ValueScales value_scales[kKvGroups][kPageTokens];

  __device__ uint4 key_piece(int token, int dim) {
    return KeyCodes::decode(this->keys[token / kSlabRows].at(token % kSlabRows, dim),
                            repeat(key_scales[dim / kKvGroup][token]));
  }
};

using Int8Page = ScaledPage<Bytes, Bytes>;
using Rk8V4Page = ScaledPage<Bytes, Nibbles>;
using Rk4V4Page = ScaledPage<Levels, Nibbles>;

static_assert(sizeof(HalfPage) == head_page_bytes(KvType::kF16) && sizeof(Int8Page) == head_page_bytes(KvType::kInt8));
static_assert(sizeof(Rk8V4Page) == head_page_bytes(KvType::kRk8V4));
static_assert(sizeof(Rk4V4Page) == head_page_bytes(KvType::kRk4V4));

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
  switch (type) {
    case KvType::kF16:
      return visit(std::type_identity<HalfPage>{});
    case KvType::kInt8:
      return visit(std::type_identity<Int8Page>{});
    case KvType::kRk8V4:
      return visit(std::type_identity<Rk8V4Page>{});
    case KvType::kRk4V4:
      return visit(std::type_identity<Rk4V4Page>{});
  }
}

}  // namespace tandem::kernels::cuda
