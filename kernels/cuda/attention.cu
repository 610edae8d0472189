// Attention as two streamed products, for decode and prefill alike. The narrow rows (mma.cuh) are the queries that
// share a KV head, token by token, so they share one read of it. For each *span* of 256 keys, each of a block's eight
// warps scores 32 keys, the block turns the scores into probabilities, and each warp then sums 32 dimensions of the
// values. Keys and values go from the pages straight into registers.
//
// Split s of S takes the spans s, s + S, s + 2 S and so on. That is balanced at any depth and needs no launch parameter
// that depends on it. In a round S depends on the card alone, and a masked key adds exactly nothing, so no row's result
// depends on the rows around it.
#include <algorithm>

#include "kernels/cuda/attention.cuh"

namespace tandem::kernels::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kSpanKeys = kWarps * kSlabRows;
constexpr int kSpanPages = kSpanKeys / kPageTokens;
constexpr int kSlabs = 2;  // In a head's dimensions, and in a span's keys.
constexpr int kMaxSplits = 64;
static_assert(kHeadDim == kSpanKeys && kSpanKeys == kSlabs * kSlabColumns && kThreads == kSpanKeys);

/// Tensor cores truncate their sums, which over 262,144 keys would lose about 0.5%. So after a *leg* of this many spans
/// a block adds its sums to the scratch, with rounding, and starts them again from zero.
constexpr int kLegSpans = 32;
/// For each vector of a prefill, so that gemm_attention() has room for its scores.
constexpr std::size_t kScoreBytes = 2048;

using Scratch = AttentionScratch;

template <int kRows>
struct Shared {
  NarrowRows<kRows, kHeadDim> queries;
  NarrowRows<kRows, kSpanKeys> probabilities;
  /// What the values of each key are multiplied by, or in FP16 masked with. Zero for keys that are not visible.
  uint4 value_factors[kHeadDim / kValue4Group][kSpanKeys / kPieceColumns];
  int positions[kRows];
  int parts[kRows];                  ///< Where each row's results go in the Scratch; negative for padding.
  std::uint32_t ordered_max[kRows];  ///< The largest score so far, as a power of 2,
  float earlier_max[2][kRows];       ///< and before the current span, which reads one of these and writes the other.
  float saved_max[2][kRows];         ///< The same for the sums in the Scratch, and the current leg.
  float warp_weights[kWarps][kRows];
};

/// A word that depends on others, so that to use it is to wait for them. It takes them in the order given: the compiler
/// would regroup a plain a | b.
struct Fence {
  std::uint32_t word = 0;

  __device__ __forceinline__ Fence& add(std::uint32_t other) {
    asm volatile("or.b32 %0, %0, %1;" : "+r"(word) : "r"(other));
    return *this;
  }

  template <typename Word, int kCount>
  __device__ __forceinline__ Fence& add(const Word (&words)[kCount]) {
#pragma unroll
    for (const Word other : words) add(other);
    return *this;
  }
};

/// What is added to this is not awaited before the product ends.
template <int kTiles>
__device__ __forceinline__ Fence after(const Tile (&product)[kTiles]) {
  return {__float_as_uint(product[kTiles - 1].of[1][3])};
}

/// A slab of keys or values in a lane's registers.
template <typename Mma, typename Page>
struct KvSlab {
  using Keys = typename Page::Keys;
  using Values = typename Page::Values;
  static_assert(sizeof(typename Values::Piece) <= sizeof(typename Keys::Piece));

  uint4 vectors[kLaneUnits][kUnitPieces * sizeof(typename Keys::Piece) / 16];
  std::uint32_t key_scales[kLaneUnits];  ///< FP16. As halves they would be packed in pairs, which waits for them.

  /// The warp's 32 keys, from `page`, in the dimensions of `slab`.
  __device__ __forceinline__ void load_keys(Page& page, int slab) {
    const int half_page = warp_id() % 2;
#pragma unroll
    for (int unit = 0; unit < kLaneUnits; ++unit) {
      const int dim = slab * kSlabColumns + Mma::unit_column(unit);
      if constexpr (Page::kQuantized) {
        const half* scale = &page.key_scales[dim / kKvGroup][half_page * kSlabRows + Mma::unit_row(unit)];
        asm("ld.global.nc.u16 %0, [%1];" : "=r"(key_scales[unit]) : "l"(scale));
      }
      load_unit(unit, page.keys[half_page].at(Mma::unit_row(unit), dim));
    }
  }

  /// The warp's 32 dimensions of the values in two pages.
  __device__ __forceinline__ void load_values(const HeadPages<Page>& pages, int first_page, int second_page) {
#pragma unroll
    for (int unit = 0; unit < kLaneUnits; ++unit) {
      const int key = Mma::unit_column(unit);
      Page& page = pages[key < kPageTokens ? first_page : second_page];
      load_unit(unit, page.values[warp_id()].at(Mma::unit_row(unit), key % kPageTokens));
    }
  }

  [[nodiscard]] __device__ __forceinline__ Fence with_keys(Fence fence) const {
    if constexpr (Page::kQuantized) fence.add(key_scales);
    return with_vectors<Keys>(fence);
  }
  [[nodiscard]] __device__ __forceinline__ Fence with_values(Fence fence) const { return with_vectors<Values>(fence); }

  __device__ __forceinline__ uint4 decode_key(int unit, int piece) const {
    if constexpr (Page::kQuantized)
      return Keys::decode(piece_of<Keys>(vectors[unit], piece), repeat(__ushort_as_half(key_scales[unit])));
    else
      return vectors[unit][piece];
  }

  __device__ __forceinline__ uint4 decode_value(int unit, int piece, const uint4& factors) const {
    return Values::decode(piece_of<Values>(vectors[unit], piece), factors);
  }

 private:
  template <typename Codes>
  __device__ __forceinline__ Fence with_vectors(Fence fence) const {
    constexpr int kUnitVectors = kUnitPieces * sizeof(typename Codes::Piece) / 16;
#pragma unroll
    for (int i = 0; i < kLaneUnits * kUnitVectors; ++i) fence.add(vectors[i / kUnitVectors][i % kUnitVectors].x);
    return fence;
  }

  template <typename Piece>
  __device__ __forceinline__ void load_unit(int unit, const Piece& first) {
#pragma unroll
    for (int i = 0; i < kUnitPieces * sizeof(Piece) / 16; ++i)
      vectors[unit][i] = load_streaming(reinterpret_cast<const uint4*>(&first) + i * kSlabRows);
  }
};

/// The narrow rows of a block. Row i of a sequence is head i % group of the group, at token i / group.
struct QueryRows {
  int first;
  int count;
  int group;
  int first_vector;  ///< Of the sequence's row 0.
  int position;      ///< Of the sequence's first token.

  [[nodiscard]] __device__ int position_of(int row) const { return position + (first + row) / group; }
  [[nodiscard]] __device__ int vector_of(int row) const { return first_vector + first + row; }
};

/// The running softmax and weighted sum of values, in a lane's registers.
template <typename Mma, int kTiles>
struct Softmax {
  static constexpr int kLaneRows = 2 * kTiles;
  using Block = Shared<kTiles * kTileRows>;

  Tile sums[kTiles] = {};

  float weight[kLaneRows] = {};  ///< Of this lane's keys alone.

  __device__ static int row(int i) { return i / 2 * kTileRows + Mma::narrow_row(i % 2); }
  __device__ static int first_key() { return warp_id() * kSlabRows + Mma::first_row(); }

  __device__ __forceinline__ static void mask(Tile (&scores)[kTiles], const Block& shared, int span_key,
                                              int lowest_key) {
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
      const int position = shared.positions[row(i)];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const int key = span_key + first_key() + j;
        if (key > position || key < lowest_key) scores[i / 2].of[i % 2][j] = -INFINITY;
      }
    }
  }

  __device__ __forceinline__ static void raise_max(const Tile (&scores)[kTiles], Block& shared) {
    float best[kLaneRows];
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
      const Floats<4>& mine = scores[i / 2].of[i % 2];
      best[i] = reduce_slab_rows<Mma>(fmaxf(fmaxf(mine[0], mine[1]), fmaxf(mine[2], mine[3])), Max{});
    }
    // The eight lanes that now hold the same maxima publish one each at a time.
    const int turn = Mma::first_row() / 4;
#pragma unroll
    for (int first = 0; first < kLaneRows; first += 8) {
      float value = best[first];
#pragma unroll
      for (int i = first + 1; i < min(first + 8, kLaneRows); ++i) value = turn == i - first ? best[i] : value;
      if (first + turn < kLaneRows)
        atomicMax(&shared.ordered_max[row(first + turn)], to_ordered(__fmul_rn(value, kScoreToLog2)));
    }
  }

  /// Moves the sums to the block's new maxima, and publishes the probabilities. `parity` flips with every span.
  __device__ __forceinline__ void absorb(const Tile (&scores)[kTiles], Block& shared, int parity) {
    const int place = decltype(shared.probabilities)::place_of(first_key());
    if (threadIdx.x < kTiles * kTileRows)
      shared.earlier_max[parity ^ 1][threadIdx.x] = from_ordered(shared.ordered_max[threadIdx.x]);
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
      const float new_max = from_ordered(shared.ordered_max[row(i)]);
      const float rescale = power_of_two(shared.earlier_max[parity][row(i)] - new_max);
      Floats<4> p;
#pragma unroll
      for (int j = 0; j < 4; ++j)
        p[j] = power_of_two(fmaf(scores[i / 2].of[i % 2][j], kScoreToLog2, kProbabilityLog2 - new_max));
      weight[i] = fmaf(weight[i], rescale, (p[0] + p[1]) + (p[2] + p[3]));
      sums[i / 2].of[i % 2] *= rescale;
      reinterpret_cast<uint2*>(&shared.probabilities.pieces[row(i)][place])[first_key() / 4 % 2] = {
          as_bits(__floats2half2_rn(p[0], p[1])), as_bits(__floats2half2_rn(p[2], p[3]))};
    }
  }

  /// Ends a leg. `max` is what the sums are relative to.
  __device__ __forceinline__ void save_sums(const Scratch& scratch, Block& shared, const float* max, int leg) {
    if (threadIdx.x < kTiles * kTileRows) shared.saved_max[(leg + 1) % 2][threadIdx.x] = max[threadIdx.x];
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
      Floats<4>& mine = sums[i / 2].of[i % 2];
      if (const std::ptrdiff_t part = shared.parts[row(i)]; part >= 0) {
        float* saved = scratch.sums + part * kHeadDim + first_key();
        if (leg > 0) mine += Floats<4>::load(saved) *= power_of_two(shared.saved_max[leg % 2][row(i)] - max[row(i)]);
        mine.store(saved);
      }
      mine = {};
    }
  }

  __device__ __forceinline__ void write_stats(const Scratch& scratch, Block& shared) {
#pragma unroll
    for (float& mine : weight) mine = reduce_slab_rows<Mma>(mine, Sum{});
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
      if (Mma::first_row() == 0) shared.warp_weights[warp_id()][row(i)] = weight[i];
    }
    __syncthreads();
    if (threadIdx.x >= kTiles * kTileRows || shared.parts[threadIdx.x] < 0) return;
    float total = 0;
    for (const auto& of_warp : shared.warp_weights) total += of_warp[threadIdx.x];
    scratch.stats[shared.parts[threadIdx.x]] = {from_ordered(shared.ordered_max[threadIdx.x]), total};
  }
};

template <int kRows>
__device__ __forceinline__ void load_queries(const QueryRows& rows, const Scratch& scratch, Shared<kRows>& shared) {
  const int column = decltype(shared.queries)::column_at(lane_id());
#pragma unroll
  for (int first = 0; first < kRows; first += kWarps) {
    const int row = first + warp_id();
    const Half* from = scratch.queries + std::ptrdiff_t{rows.vector_of(min(row, rows.count - 1))} * kHeadDim + column;
    shared.queries.pieces[row][lane_id()] = __ldg(reinterpret_cast<const uint4*>(from));
  }
  if (const int row = threadIdx.x; row < kRows) {
    shared.positions[row] = rows.position_of(min(row, rows.count - 1));
    shared.parts[row] = row < rows.count ? rows.vector_of(row) * scratch.splits + static_cast<int>(blockIdx.z) : -1;
    shared.ordered_max[row] = to_ordered(kLowestMax);
    shared.earlier_max[0][row] = kLowestMax;
  }
  __syncthreads();
}

/// Blocks: x is the KV head and the group of narrow rows, y the sequence, z the split. Splits that have no keys thus
/// come last, and do not hold up the others.
template <typename Mma, typename Page, int kTiles>
__global__ void __launch_bounds__(kThreads, 1) attention_kernel(const __grid_constant__ Attention op, Scratch scratch) {
  if constexpr (kCompiles<Mma>) {
    constexpr int kRows = kTiles * kTileRows;
    extern __shared__ uint4 shared_memory[];
    auto& shared = *reinterpret_cast<Shared<kRows>*>(shared_memory);

    const SequenceRows sequence = op.batch.sequences[blockIdx.y];
    const int kv_head = blockIdx.x % op.kv_heads;
    const int group = op.query_heads / op.kv_heads;
    const int first = (gridDim.x - 1 - blockIdx.x) / op.kv_heads * kRows;  // The longest rows start first.
    const int first_vector = (kv_head * op.batch.count + blockIdx.y) * op.batch.width * group;
    const QueryRows rows{first, min(kRows, sequence.rows * group - first), group, first_vector, sequence.position};
    int span_key = blockIdx.z * kSpanKeys;
    if (rows.count <= 0 || span_key > rows.position_of(rows.count - 1)) return;
    const int last_key = rows.position_of(rows.count - 1);
    const int last_common_key = rows.position_of(0);

    const HeadPages<Page> pages(op, sequence.slot, kv_head);
    // Past the last key, pages repeat its own, so that every load has a valid address.
    const auto page_at = [&](int key) { return pages.number_of(min(key, last_key)); };
    int key_page = page_at(span_key + threadIdx.x);  // Of the keys that this warp scores.
    KvSlab<Mma, Page> slabs[kSlabs];
#pragma unroll
    for (int s = 0; s < kSlabs; ++s) slabs[s].load_keys(pages[key_page], s);
    load_queries(rows, scratch, shared);

    // A slab is refilled as soon as it is used up, and has the other slab's product in which to arrive. A wait for one
    // load is a wait for all that are in flight, so the other slab must have arrived first. The test is always true,
    // but the compiler cannot know that. Its branch also keeps the loads from being moved down to their first use.
    const auto arrived = [&](Fence fence) { return (fence.word | scratch.splits) != 0; };
    Softmax<Mma, kTiles> softmax;
    for (int count = 0; span_key <= last_key; ++count) {
      const int parity = count & 1;
      const int next_key = span_key + gridDim.z * kSpanKeys;
      int value_pages[kSpanPages] = {};
      ValueFactors<Page> factors;
      Tile scores[kTiles] = {};
      const auto score = [&](int s) {
        Mma::multiply(scores, shared.queries, s, [&](int unit, int piece) { return slabs[s].decode_key(unit, piece); });
      };
      if (arrived(slabs[0].with_keys({}))) {
        if (count > 0) slabs[1].load_keys(pages[key_page], 1);
#pragma unroll
        for (int i = 0; i < kSpanPages; ++i) value_pages[i] = page_at(span_key + i * kPageTokens);
      }
      score(0);
      if (arrived(slabs[1].with_keys(after(scores)).add(value_pages))) {
        slabs[0].load_values(pages, value_pages[0], value_pages[1]);
        factors.load(pages[key_page], threadIdx.x % kPageTokens);
      }
      score(1);
      if (arrived(slabs[0].with_values(after(scores)).add(factors.parts))) {
        slabs[1].load_values(pages, value_pages[2], value_pages[3]);
        key_page = page_at(next_key + threadIdx.x);
      }
      if (span_key + kSpanKeys - 1 > last_common_key || span_key < op.first_key) {
        softmax.mask(scores, shared, span_key, op.first_key);
      }
      softmax.raise_max(scores, shared);
      __syncthreads();

      softmax.absorb(scores, shared, parity);
      const int key = span_key + threadIdx.x;
      factors.store(shared.value_factors, threadIdx.x, key >= op.first_key && key <= last_key);
      __syncthreads();

      const auto sum = [&](int s) {
        const uint4* slab_factors =
            shared.value_factors[warp_id() * kSlabRows / Page::Values::kGroup] + s * kSlabColumns / kPieceColumns;
        Mma::multiply(softmax.sums, shared.probabilities, s, [&](int unit, int piece) {
          return slabs[s].decode_value(unit, piece, slab_factors[Mma::unit_column(unit) / kPieceColumns + piece]);
        });
      };
      sum(0);
      if (arrived(slabs[1].with_values(after(softmax.sums)).add(key_page)) & (next_key <= last_key)) {
        slabs[0].load_keys(pages[key_page], 0);
        __syncwarp();  // Keeps the branch, which with few loads the compiler would turn into predicates.
      }
      sum(1);
      if (next_key > last_key || count % kLegSpans == kLegSpans - 1) {
        softmax.save_sums(scratch, shared, shared.earlier_max[parity ^ 1], count / kLegSpans);
      }
      span_key = next_key;
    }
    softmax.write_stats(scratch, shared);
  }
}

/// Adds a vector's splits in order and applies the gate. Blocks: x is the query head, y the row.
__global__ void __launch_bounds__(kMaxSplits)
    merge_kernel(const __grid_constant__ Attention op, Scratch scratch, unsigned long long* saturations) {
  static_assert(kMaxSplits * 4 == kHeadDim);
  __shared__ float shares[kMaxSplits];
  const int row = blockIdx.y;
  const SequenceRows sequence = op.batch.sequences[row / op.batch.width];
  if (row % op.batch.width >= sequence.rows) return;
  const int splits = min(scratch.splits, (sequence.position + row % op.batch.width) / kSpanKeys + 1);
  const std::size_t first_part = std::size_t{1} * vector_index(op, row, blockIdx.x) * scratch.splits;
  const int dim = threadIdx.x * 4;
  const auto gate = Floats<4>::load(op.projected, row, (2 * blockIdx.x + 1) * kHeadDim + dim);

  const float2 stats = threadIdx.x < splits ? scratch.stats[first_part + threadIdx.x] : float2{kLowestMax, 0};
  const float share = exp2f(stats.x - block_reduce(stats.x, Max{}, kLowestMax));
  shares[threadIdx.x] = share;
  const float total = block_reduce(share * stats.y, Sum{}, 0.0F);

  constexpr int kInFlight = 12;
  Floats<4> out{};
  for (int first = 0; first < splits; first += kInFlight) {
    Floats<4> parts[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      parts[i] = Floats<4>::load(scratch.sums + (first_part + min(first + i, splits - 1)) * kHeadDim + dim);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i < splits) out += parts[i] *= shares[first + i];
    }
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) out[i] *= sigmoid(gate[i]) / total;
  *reinterpret_cast<uint2*>(op.out.row(row) + blockIdx.x * kHeadDim + dim) = narrow(out, saturations);
}

/// One block on each SM for a single sequence.
int round_splits(const Context& context, int kv_heads) {
  return std::clamp(context.multiprocessors / kv_heads, 1, kMaxSplits);
}

template <typename Mma, typename Page, int kTiles>
void launch_attention(const Context& context, const Attention& op, const Scratch& scratch) {
  constexpr int kRows = kTiles * kTileRows;
  const int row_groups = ceil_div(op.batch.width * (op.query_heads / op.kv_heads), kRows);
  launch(context, attention_kernel<Mma, Page, kTiles>,
         {dim3(op.kv_heads * row_groups, op.batch.count, scratch.splits), kThreads, sizeof(Shared<kRows>)}, op,
         scratch);
}

}  // namespace

std::size_t attention_scratch_bytes(const Context& context, int query_heads, int kv_heads, int rows) {
  const std::size_t parts = rows + round_splits(context, kv_heads) * kMaxRoundRows;
  return query_heads *
         ((sizeof(Half) * kHeadDim + kScoreBytes) * rows + (sizeof(float) * kHeadDim + sizeof(float2)) * parts);
}

void attention(const Context& context, const Attention& op) {
  // A long chunk has enough rows to fill the GPU with fewer splits, and so fits the scratch of a round.
  const int most_splits = round_splits(context, op.kv_heads);
  const Scratch scratch(op, std::clamp(most_splits * kMaxRoundRows / op.batch.rows(), 1, most_splits));

  prepare_attention(context, op, scratch.queries);
  if (op.store_only) return;
  const int tiles = ceil_div(op.batch.width * (op.query_heads / op.kv_heads), kTileRows);
  with_primitive(context.primitive, [&]<typename Mma>(Mma) {
    with_page_type(op.pages.type, [&]<typename Page>(std::type_identity<Page>) {
      constexpr int kMostTiles = Page::kQuantized ? 6 : 4;  // What the registers hold beside two slabs.
      const auto variant = tiles <= 1   ? launch_attention<Mma, Page, 1>
                           : tiles <= 4 ? launch_attention<Mma, Page, 4>
                                        : launch_attention<Mma, Page, kMostTiles>;
      variant(context, op, scratch);
    });
  });
  merge_attention(context, op, scratch);
}

void merge_attention(const Context& context, const Attention& op, const Scratch& scratch) {
  launch(context, merge_kernel, {dim3(op.query_heads, op.batch.rows()), kMaxSplits}, op, scratch, context.saturations);
}

}  // namespace tandem::kernels::cuda
