// The linear kernel. For few tokens its time is that of reading the weights, so each is read once, straight into
// the registers of the lane that decodes it. A warp owns 32 outputs and walks along K one record at a time; the warps
// of a block share the tokens' columns for that record through shared memory.
//
// The matrix is dealt to the SMs by a Cut (linear.hpp). Up to 64 tokens, that depends on the matrix and the card alone,
// and a warp sums in the order of K, so no token's result depends on the token count. More tokens take several passes
// in one launch, which is cut otherwise and so gives other bits.
//
// Each variant takes seconds to compile, so the linear_*.cu files share them out by encoding.
#pragma once

#include <type_traits>

#include "kernels/cuda/encodings.cuh"
#include "kernels/cuda/linear.hpp"
#include "kernels/cuda/posted.cuh"

namespace tandem::kernels::cuda {

static_assert(kWarpOutputs == kSlabRows);

// A band that several shares have parts of is finished by the last of them, which adds the others' sums from the
// nearest to the farthest. That order is fixed, so the bits are too. Blocks start in the order of their indices, and
// each waits only for earlier ones, so a launch ends however few of its blocks fit the card at once.

#ifdef __CUDA_ARCH__
inline constexpr int kArchitecture = __CUDA_ARCH__ / 10;
#else
inline constexpr int kArchitecture = 70;
#endif

/// The shape of the kernel for `kTiles` tiles of tokens. An SM holds one share, so a thread may have 255 registers.
template <typename Encoding, int kTiles>
struct Variant {
  using Shared = NarrowRows<kTiles * kTileRows, kRecordColumns<Encoding>>;

  /// With few tokens, two blocks split a share and wait for memory apart. With many, one block loads their columns
  /// once.
  static constexpr int kWarps = kTiles < 3 ? kBandWarps / 2 : kBandWarps;
  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr int kShareBlocks = kBandWarps / kWarps;

  static constexpr int kTokens = kTiles * kTileRows;  ///< Of one pass.
  /// Passes are equal, so one of several has more than half of kMaxRoundRows.
  static constexpr bool kHasPasses = 2 * kTokens > kMaxRoundRows;

  static constexpr int kTokensPerLoad = kThreads / Shared::kPieces;
  static constexpr int kLoads = ceil_div(kTokens, kTokensPerLoad);

  /// A warp loads the next record while it works, if both fit beside the sums, the tokens' columns and the operands.
  static constexpr int kRecordsInFlight = 2 * sizeof(Encoding) / 4 + 8 * kTiles + 4 * kLoads <= 208 ? 2 : 1;

  /// A second copy of the tokens' columns saves a barrier. Turing has 64 KiB of shared memory.
  static constexpr int stages(int architecture) { return architecture == 75 && sizeof(Shared) > 32 << 10 ? 1 : 2; }
};

/// Asks L2 for the first bytes that each warp of the next product reads, and does not wait. They arrive while this
/// kernel ends and the small ones after it run, when memory would be idle.
template <int kWarps>
__device__ __forceinline__ void prefetch_heads(const Upcoming& next) {
  const Cut& cut = next.cut;
  for (int i = blockIdx.x * kWarps + warp_id(); i < cut.shares.value() * kBandWarps; i += gridDim.x * kWarps) {
    const Cut::Run run = cut.last_run(cut.first_step(i / kBandWarps), cut.first_step(i / kBandWarps + 1));
    const int slab_row = run.band % cut.pass_bands * kBandWarps + i % kBandWarps;
    if (slab_row * kSlabRows >= next.rows) continue;
    const std::byte* head =
        next.records + std::ptrdiff_t{slab_row * cut.row_records.value() + run.begin} * next.record_bytes;
    prefetch(head, min(next.head_bytes, (run.end - run.begin) * next.record_bytes));
  }
}

/// A thread's part of the tokens' columns for one record, between global and shared memory.
template <typename Variant>
struct TokenColumns {
  using Shared = typename Variant::Shared;
  uint4 pieces[Variant::kLoads];

  __device__ static int token(int i) { return i * Variant::kTokensPerLoad + threadIdx.x / Shared::kPieces; }
  __device__ static int place() { return threadIdx.x % Shared::kPieces; }

  /// Rows past the last token are zeros.
  __device__ __forceinline__ void load(const Product& product, int first_token, int first_column) {
#pragma unroll
    for (int i = 0; i < Variant::kLoads; ++i) {
      const int row = first_token + token(i);
      const Half* from = product.x.data + (row * product.x.stride + first_column + Shared::column_at(place()));
      pieces[i] = row < product.tokens ? __ldg(reinterpret_cast<const uint4*>(from)) : uint4{};
    }
  }

  __device__ __forceinline__ void store(Shared& shared) const {
#pragma unroll
    for (int i = 0; i < Variant::kLoads; ++i) {
      const bool all_fit = (i + 1) * Variant::kTokensPerLoad <= Variant::kTokens;
      if (all_fit || token(i) < Variant::kTokens) shared.pieces[token(i)][place()] = pieces[i];
    }
  }
};

/// Where a warp's tiles begin in the result.
struct Corner {
  int token;
  int row;
};

template <int kTiles>
__device__ __forceinline__ void hand_over(const Tile (&tiles)[kTiles], Handover& to) {
#pragma unroll
  for (int i = 0; i < 2 * kTiles; ++i) post(to.sums + i * kWarpSize + lane_id(), tiles[i / 2].of[i % 2]);
}

/// The writer is an earlier block, and hands over before it waits for anything, so this wait ends.
template <int kTiles>
__device__ __forceinline__ void take_over(Tile (&tiles)[kTiles], Handover& from) {
  Floats<4> sums[2 * kTiles];
  collect(sums, from.sums + lane_id(), kWarpSize);
  __syncwarp();
#pragma unroll
  for (int i = 0; i < 2 * kTiles; ++i) tiles[i / 2].of[i % 2] += sums[i];
}

/// The token of a lane's sums `tiles[i / 2].of[i % 2]`.
template <typename Mma>
__device__ __forceinline__ int token_of(Corner corner, int i) {
  return corner.token + i / 2 * kTileRows + Mma::narrow_row(i % 2);
}

/// The rows are interleaved, so a lane's four give two outputs.
template <typename Mma, int kTiles>
__device__ __forceinline__ void write_gated(const Product& product, Corner corner, const Tile (&tiles)[kTiles]) {
  Floats<4 * kTiles> outputs;
#pragma unroll
  for (int i = 0; i < 4 * kTiles; ++i) {
    const Floats<4>& sums = tiles[i / 4].of[i / 2 % 2];
    outputs[i] = silu(sums[i % 2 * 2]) * sums[i % 2 * 2 + 1];
  }
  outputs = saturate(outputs, product.saturations);
  Half* column = product.gated_out.data + (corner.row + Mma::first_row()) / 2;
#pragma unroll
  for (int i = 0; i < 2 * kTiles; ++i) {
    const int token = token_of<Mma>(corner, i);
    auto* to = reinterpret_cast<std::uint32_t*>(column + token * product.gated_out.stride);
    if (token < product.tokens) *to = half_pair(outputs, i);
  }
}

/// Each choice is made once for all tiles, since with two warps a scheduler nothing hides a branch.
template <typename Mma, int kTiles>
__device__ __forceinline__ void write_tiles(const Product& product, int plane, Corner corner, Tile (&tiles)[kTiles]) {
  const int row = corner.row + Mma::first_row();
  const int rows_left = product.weights.rows - row;
  if (rows_left <= 0) return;
  if (product.weights.row_scales != nullptr) {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const float scale = row_scale(product.weights, row + j);
#pragma unroll
      for (int i = 0; i < 2 * kTiles; ++i) tiles[i / 2].of[i % 2][j] = __fmul_rn(tiles[i / 2].of[i % 2][j], scale);
    }
  }
  if (product.gated_out.data != nullptr) return write_gated<Mma>(product, corner, tiles);

  const int column = product.weights.first_row + row;
  const auto write_each = [&](auto write) {
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      const int token = token_of<Mma>(corner, i);
      float* out = product.planes + (plane * product.plane_stride + column) + token * product.stride;
      if (token < product.tokens) write(tiles[i / 2].of[i % 2], out);
    }
  };
  if (rows_left >= 4 && column % 4 == 0) return write_each([](const Floats<4>& sums, float* out) { sums.store(out); });
  write_each([&](const Floats<4>& sums, float* out) {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      if (j < rows_left) out[j] = sums[j];
    }
  });
}

/// Adds the products of a run's records, for the 32 outputs from `corner` on. Shared memory holds the grid, which
/// the block's first run writes, and then the copies of the tokens' columns.
template <typename Mma, typename Encoding, int kTiles>
__device__ __forceinline__ void multiply_run(Tile (&tiles)[kTiles], const Product& product, const Cut::Run& run,
                                             Corner corner, bool is_first) {
  using Shape = Variant<Encoding, kTiles>;
  constexpr int kDepth = Shape::kRecordsInFlight;
  constexpr int kStages = Shape::stages(kArchitecture);
  extern __shared__ uint4 shared_memory[];
  // A warp past the last row still helps with the tokens. It repeats the last records and writes nothing.
  const int first_record = min(corner.row, product.weights.rows - 1) / kSlabRows * product.cut.row_records.value();
  Alphabet alphabet = product.weights.alphabet;
  // Adding this 0 keeps prmt's tables in the lane's registers, where the compiler would fetch them for each use. For
  // Volta it does not, and there the widest variants have no register to spare.
  if constexpr (kArchitecture >= 75) {
    for (std::uint32_t* bytes : {&alphabet.magnitudes[0], &alphabet.magnitudes[2], &alphabet.levels[0]})
      *bytes += threadIdx.y;
  }

  TokenColumns<Shape> columns;
  Encoding weights[kDepth];
  const auto load = [&](int record, Encoding& into) {
    if (record >= run.end) return;
    columns.load(product, corner.token, record * kRecordColumns<Encoding>);
    into.template load<Mma>(
        record_at<Encoding>(product.weights.records, first_record + record, product.weights.record_bytes), alphabet);
  };

  // A wait for one load is a wait for all that are in flight, so new ones are issued just after that wait.
  __builtin_assume(run.begin < run.end);
  load(run.begin, weights[0]);
  if constexpr (kGridBytes<Encoding> > 0) {
    if (is_first) Encoding::template write_grid<Shape::kThreads>(alphabet, shared_memory);
    alphabet.grid = reinterpret_cast<const std::uint32_t*>(shared_memory);
  }
  for (int first = run.begin; first < run.end; first += kDepth) {
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      if (first + i >= run.end) break;
      if (kStages == 1) __syncthreads();
      const int stage = (kDepth == 2 ? i : first) & (kStages - 1);
      auto& shared =
          reinterpret_cast<typename Shape::Shared*>(shared_memory + kGridBytes<Encoding> / sizeof(uint4))[stage];
      columns.store(shared);
      if (kDepth == 2) load(first + i + 1, weights[(i + 1) % kDepth]);
      __syncthreads();
#pragma unroll
      for (int slab = 0; slab < Encoding::kSlabs; ++slab) {
        Mma::multiply(tiles, shared, slab, [&](int unit, int piece) {
          return weights[i].decode(slab * kLaneUnits + unit, piece, alphabet);
        });
      }
      if (kDepth == 1) load(first + 1, weights[0]);
    }
  }
}

/// An idle tile costs little while memory is the limit, so only the K-quants, which most files are made of, have every
/// variant. The compact encodings, which are for small cards and so for few streams, have three. Later cards run
/// Volta's instruction only to check it: every tile count with Q4_K, and the fewest and the most with the others.
template <typename Mma, typename Encoding>
constexpr bool has_variant(int tiles, int architecture) {
  constexpr bool kIsQ4 = std::is_same_v<Encoding, AffineEncoding<4>>;
  if (kIsQ4 || tiles == 1 || tiles == 8) return true;
  if (std::is_same_v<Mma, VoltaMma> && architecture >= 75) return false;
  if (kIsCompact<Encoding>) return tiles == 3;
  return tiles % 2 == 1 || std::is_same_v<Encoding, AffineEncoding<5>> || std::is_same_v<Encoding, SixBitEncoding>;
}

/// A share's runs are taken last to first, so that the sums it hands over are ready early.
template <typename Mma, typename Encoding, int kTiles>
__global__ void __launch_bounds__(Variant<Encoding, kTiles>::kThreads, Variant<Encoding, kTiles>::kShareBlocks)
    linear_kernel(const __grid_constant__ Product product) {
  if constexpr (kCompiles<Mma> && has_variant<Mma, Encoding>(kTiles, kArchitecture)) {
    using Shape = Variant<Encoding, kTiles>;
    const Cut& cut = product.cut;
    const int share = blockIdx.x / Shape::kShareBlocks;
    const int warp = blockIdx.x % Shape::kShareBlocks * Shape::kWarps + warp_id();
    const auto handover_of = [&](int writer) -> Handover& { return product.handovers[writer * kBandWarps + warp]; };
    const auto corner_of = [&](int band) {
      const int pass = Shape::kHasPasses ? band / cut.pass_bands : 0;
      return Corner{pass * Shape::kTokens, (band - pass * cut.pass_bands.value()) * kBandOutputs + warp * kWarpOutputs};
    };
    const int first_step = cut.first_step(share);
    bool is_first = true;
    for (int end_step = cut.first_step(share + 1); end_step > first_step; is_first = false) {
      const Cut::Run run = cut.last_run(first_step, end_step);
      end_step = run.band * cut.row_records.value();
      Tile tiles[kTiles] = {};
      multiply_run<Mma, Encoding>(tiles, product, run, corner_of(run.band), is_first);
      if (end_step <= first_step) {
        prefetch_heads<Shape::kWarps>(product.next);
      } else {
        __syncthreads();  // The next run may begin with the copy of the tokens' columns that this one ended with.
      }

      if (cut.hands_over()) {
        if (run.end < cut.row_records.value()) {
          hand_over(tiles, handover_of(share));
          continue;
        }
        for (int writer = share; cut.first_step(writer) > end_step;) take_over(tiles, handover_of(--writer));
      }
      // The band is worked out anew, since the widest variants have no register in which to keep it.
      write_tiles<Mma>(product, share % cut.planes, corner_of(end_step / cut.row_records), tiles);
    }
  }
}

/// Launches the first variant from `kTiles` on whose passes hold the tokens.
template <typename Mma, typename Encoding, int kTiles = 1>
void launch_variant(const Context& context, const Product& product) {
  static const int architecture = compiled_architecture();
  if constexpr (has_variant<Mma, Encoding>(kTiles, 70)) {
    using Shape = Variant<Encoding, kTiles>;
    if (product.tokens <= product.cut.passes() * Shape::kTokens && has_variant<Mma, Encoding>(kTiles, architecture)) {
      const int shared_bytes = kGridBytes<Encoding> + Shape::stages(architecture) * sizeof(typename Shape::Shared);
      return launch(context, linear_kernel<Mma, Encoding, kTiles>,
                    {dim3(product.cut.shares.value() * Shape::kShareBlocks), Shape::kThreads, shared_bytes}, product);
    }
  }
  if constexpr (kTiles < 8) launch_variant<Mma, Encoding, (kTiles < 6 ? kTiles + 1 : 8)>(context, product);
}

template <typename Encoding>
void launch_encoded(const Context& context, const Product& product) {
  with_primitive(context.primitive, [&]<typename Mma>(Mma) { launch_variant<Mma, Encoding>(context, product); });
}

}  // namespace tandem::kernels::cuda
