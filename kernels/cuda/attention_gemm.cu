// Attention for a prefill after a long prefix, as two cuBLAS products with a softmax between them. The keys are taken
// in *blocks*, each expanded to FP16 once, and the rows in *tiles*, so that a tile's scores for a block fit the
// scratch.
//
// Scores are rounded to FP16, which errs about as much as int8 keys do. Their maxima are exact. A tensor-core sum
// spans one block, and blocks are added in FP32.
#include <algorithm>
#include <limits>

#include "kernels/cuda/attention.cuh"
#include "kernels/cuda/cublas.hpp"

namespace tandem::kernels::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kMostBlockKeys = 4096;     ///< A warp holds one vector's scores in registers.
constexpr int kMostTileVectors = 12288;  ///< Enough to fill the GPU in the product with the values.

struct KeyBlock {
  int first;
  int count;     ///< Whole pages.
  Half* keys;    ///< [KV head][key][kHeadDim].
  Half* values;  ///< [KV head][kHeadDim][key], zeros for keys that no row sees.
};

/// Blocks: x is the page, y the KV head.
template <typename Page>
__global__ void __launch_bounds__(kThreads) expand_pages_kernel(const __grid_constant__ Attention op, KeyBlock block) {
  constexpr int kPagePieces = kPageTokens / kPieceColumns;
  __shared__ uint4 value_factors[kHeadDim / kValue4Group][kPagePieces];
  const SequenceRows sequence = *op.batch.sequences;
  const HeadPages<Page> pages(op, sequence.slot, blockIdx.y);
  const int offset = blockIdx.x * kPageTokens;
  Page& page = pages[pages.number_of(block.first + offset)];
  if (const int token = threadIdx.x; token < kPageTokens) {
    const int key = block.first + offset + token;
    ValueFactors<Page> factors;
    factors.load(page, token);
    factors.store(value_factors, token, key >= op.first_key && key < sequence.position + sequence.rows);
  }

  constexpr int kPasses = kPageTokens / kWarps;
  const int value_piece = threadIdx.x % kPagePieces;
  const auto token_of = [](int pass) { return pass * kWarps + warp_id(); };
  const auto dim_of = [](int pass) { return pass * kSlabRows + threadIdx.x / kPagePieces; };
  uint4 keys[kPasses];
  typename Page::Values::Piece values[kPasses];
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    keys[pass] = page.key_piece(token_of(pass), first_dim());
    values[pass] = page.values[pass].at(dim_of(0), value_piece * kPieceColumns);
  }
  __syncthreads();

  const std::ptrdiff_t head = std::ptrdiff_t{blockIdx.y} * block.count * kHeadDim;
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    reinterpret_cast<uint4*>(block.keys + head + (offset + token_of(pass)) * kHeadDim)[lane_id()] = keys[pass];
    reinterpret_cast<uint4*>(block.values + head + dim_of(pass) * block.count + offset)[value_piece] =
        Page::Values::decode(values[pass], value_factors[dim_of(pass) / Page::Values::kGroup][value_piece]);
  }
}

/// The scores of a tile's vectors for the first `keys` keys of a block, as powers of 2.
struct Scores {
  Half* data;  ///< [KV head][vector][key].
  int first_row;
  int vectors;  ///< Of one KV head.
  int first_key;
  int keys;
};

/// Volta has no FP16 maximum.
__device__ __forceinline__ half2 larger(half2 a, half2 b) {
  const std::uint32_t mask = __hgt2_mask(a, b);
  return as_half2((as_bits(a) & mask) | (as_bits(b) & ~mask));
}

/// Turns scores into probabilities in place, and moves the sums of earlier blocks to the new maximum.
/// Blocks: x and the warp select the vector, y the KV head. They run backwards, since the last scores are still in L2.
__global__ void __launch_bounds__(kThreads, 2)
    softmax_kernel(const __grid_constant__ Attention op, AttentionScratch scratch, Scores scores) {
  constexpr int kLanePieces = kMostBlockKeys / kPieceColumns / kWarpSize;
  constexpr std::uint16_t kMinusInfinity = 0xFC00;
  const int kv_head = gridDim.y - 1 - blockIdx.y;
  const int index = (gridDim.x - 1 - blockIdx.x) * kWarps + warp_id();
  if (index >= scores.vectors) return;
  const int group = op.query_heads / op.kv_heads;
  const int vector = vector_index(op, scores.first_row, kv_head * group) + index;
  auto* row =
      reinterpret_cast<std::uint16_t*>(scores.data) + (std::ptrdiff_t{kv_head} * scores.vectors + index) * scores.keys;

  const int visible = op.prefill_position + scores.first_row + index / group + 1 - scores.first_key;
  for (int key = max(visible, 0) + lane_id(); key < scores.keys; key += kWarpSize) row[key] = kMinusInfinity;
  for (int key = lane_id(); key < min(op.first_key - scores.first_key, scores.keys); key += kWarpSize) {
    row[key] = kMinusInfinity;
  }
  __syncwarp();

  uint4* mine = reinterpret_cast<uint4*>(row) + lane_id();
  const auto has = [&](int i) { return (i * kWarpSize + lane_id()) * kPieceColumns < scores.keys; };
  uint4 pieces[kLanePieces];
#pragma unroll
  for (int i = 0; i < kLanePieces; ++i)
    pieces[i] = has(i) ? mine[i * kWarpSize] : repeat(__ushort_as_half(kMinusInfinity));
  const float2 earlier = scores.first_key > 0 ? scratch.stats[vector] : float2{kLowestMax, 0};

  half2 pair_max = as_half2(pieces[0].x);
#pragma unroll
  for (int i = 0; i < 4 * kLanePieces; ++i) pair_max = larger(pair_max, as_half2(word(pieces[i / 4], i % 4)));
  const float new_max = fmaxf(earlier.x, warp_reduce(fmaxf(__low2float(pair_max), __high2float(pair_max)), Max{}));

  float weight = 0;
#pragma unroll
  for (int i = 0; i < kLanePieces; ++i) {
    if (!has(i)) break;
    const auto pair = [&](std::uint32_t bits) {
      const float low = power_of_two(__low2float(as_half2(bits)) + (kProbabilityLog2 - new_max));
      const float high = power_of_two(__high2float(as_half2(bits)) + (kProbabilityLog2 - new_max));
      weight += low + high;
      return as_bits(__floats2half2_rn(low, high));
    };
    mine[i * kWarpSize] = {pair(pieces[i].x), pair(pieces[i].y), pair(pieces[i].z), pair(pieces[i].w)};
  }
  weight = warp_reduce(weight, Sum{});

  const float rescale = power_of_two(earlier.x - new_max);
  if (lane_id() == 0) scratch.stats[vector] = {new_max, fmaf(earlier.y, rescale, weight)};
  if (scores.first_key > 0 && new_max > earlier.x) {
    float* sums = scratch.sums + std::ptrdiff_t{vector} * kHeadDim + first_dim();
    (Dims::load(sums) *= rescale).store(sums);
  }
}

void attend(const Context& context, Cublas& cublas, const Attention& op, const AttentionScratch& scratch,
            const KeyBlock& block, const Scores& scores) {
  const int group = op.query_heads / op.kv_heads;
  const std::ptrdiff_t first_vector = std::ptrdiff_t{scores.first_row} * group * kHeadDim;
  const std::ptrdiff_t vectors_pitch = std::ptrdiff_t{op.batch.width} * group * kHeadDim;
  const std::ptrdiff_t block_pitch = std::ptrdiff_t{block.count} * kHeadDim;
  const Stack<Half> probabilities{scores.data, scores.keys, std::ptrdiff_t{scores.vectors} * scores.keys};
  cublas.multiply({.count = op.kv_heads,
                   .rows = scores.vectors,
                   .outputs = scores.keys,
                   .columns = kHeadDim,
                   .x = {scratch.queries + first_vector, kHeadDim, vectors_pitch},
                   .matrix = {block.keys, kHeadDim, block_pitch},
                   .scale = kScoreToLog2},
                  probabilities);
  launch(context, softmax_kernel, {dim3(ceil_div(scores.vectors, kWarps), op.kv_heads), kThreads}, op, scratch, scores);
  cublas.multiply({.count = op.kv_heads,
                   .rows = scores.vectors,
                   .outputs = kHeadDim,
                   .columns = scores.keys,
                   .x = probabilities,
                   .matrix = {block.values, block.count, block_pitch},
                   .accumulate = block.first > 0},
                  Stack<float>{scratch.sums + first_vector, kHeadDim, vectors_pitch});
}

struct Tiling {
  int tile_rows;
  int block_keys;
};

/// For `room` bytes. Long blocks gain more than tall tiles, since each block reads and writes all sums.
Tiling choose_tiling(const Attention& op, std::size_t room) {
  constexpr int kWantedKeys = 3584;
  constexpr int kFewestTileRows = 128;
  constexpr int kKeyMultiple = 256;
  const int halves = static_cast<int>(std::min<std::size_t>(room / sizeof(Half), std::numeric_limits<int>::max()));
  const int expanded_halves = 2 * kHeadDim * op.kv_heads;  // For one key.
  const int vectors = std::min(kMostTileVectors, halves / kWantedKeys - expanded_halves);
  const int tiles = ceil_div(op.batch.width, std::max(vectors / op.query_heads, kFewestTileRows));
  const int tile_rows = ceil_div(op.batch.width, tiles);
  const int keys = std::min(kMostBlockKeys, halves / (expanded_halves + tile_rows * op.query_heads));
  return {tile_rows, keys / kKeyMultiple * kKeyMultiple};
}

}  // namespace

bool suits_gemm_attention(const Attention& op) {
  // Before Ampere, cuBLAS has the same tensor-core instruction as the fused kernel, and needs more rows to beat it.
  static const int fewest_rows = compiled_architecture() < 80 ? 512 : 160;
  constexpr int kFewestMeanKeys = 2048;
  return op.prefill_position >= 0 && !op.store_only && op.batch.width >= fewest_rows &&
         op.prefill_position + op.batch.width / 2 >= kFewestMeanKeys;
}

void gemm_attention(const Context& context, Cublas& cublas, const Attention& op) {
  const int rows = op.batch.width;
  const int end = op.prefill_position + rows;
  const AttentionScratch scratch(op, 1);
  const std::size_t room =
      op.scratch + attention_scratch_bytes(context, op.query_heads, op.kv_heads, rows) - scratch.end;
  const Tiling tiling = choose_tiling(op, room);
  const int tile_rows = tiling.tile_rows;
  const int block_keys = tiling.block_keys;
  const std::size_t block_halves = std::size_t{1} * block_keys * op.kv_heads * kHeadDim;
  Half* keys = reinterpret_cast<Half*>(scratch.end);
  Half* values = keys + block_halves;
  Half* scores = values + block_halves;

  prepare_attention(context, op, scratch.queries);
  for (int first = 0; first < end; first += block_keys) {
    const auto keys_before = [&](int key) { return std::min(block_keys, round_up(key - first, kPageTokens)); };
    const KeyBlock block{first, keys_before(end), keys, values};
    with_page_type(op.pages.type, [&]<typename Page>(std::type_identity<Page>) {
      launch(context, expand_pages_kernel<Page>, {dim3(block.count / kPageTokens, op.kv_heads), kThreads}, op, block);
    });
    for (int row = 0; row < rows; row += tile_rows) {
      const int count = std::min(tile_rows, rows - row);
      const int tile_end = op.prefill_position + row + count;
      if (tile_end <= first) continue;
      attend(context, cublas, op, scratch, block,
             {scores, row, count * (op.query_heads / op.kv_heads), first, keys_before(tile_end)});
    }
  }
  merge_attention(context, op, scratch);
}

}  // namespace tandem::kernels::cuda
