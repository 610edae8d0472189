// The linear kernel for up to 64 tokens. Its time is that of reading the weights, so each is read once, straight into
// the registers of the lane that decodes it. A warp owns 32 outputs and walks along K one record at a time; the warps
// of a block share the tokens' columns for that record through shared memory.
//
// Matrices with too few outputs to fill the GPU are also cut along K, into the planes of a Partials. Up to 64 tokens,
// the cut depends on the matrix and the card alone, and a warp sums in the order of K, so no token's result depends on
// the token count. More tokens take several passes and may get fewer planes, and then other bits.
//
// Each variant takes seconds to compile, so the linear_*.cu files share them out by encoding.
#pragma once

#include <type_traits>

#include "kernels/cuda/encodings.cuh"
#include "kernels/cuda/linear.hpp"

namespace tandem::kernels::cuda {

static_assert(kWarpOutputs == kSlabRows);
inline constexpr int kWarps = kBlockOutputs / kWarpOutputs;
inline constexpr int kThreads = kWarps * kWarpSize;

/// Asks L2 for the first bytes of every stream, and does not wait. They arrive while this kernel ends and the small
/// ones after it run, when memory would be idle.
__device__ __forceinline__ void prefetch_heads(const Streams& streams) {
  constexpr int kFetchBytes = 64;
  const int warps = gridDim.x * gridDim.y * kWarps;
  for (int i = (blockIdx.y * gridDim.x + blockIdx.x) * kWarps + warp_id(); i < streams.count; i += warps) {
    const std::size_t record = streams.row_records * i / streams.planes;
    const std::byte* head = streams.records + record * streams.record_bytes;
    for (int offset = lane_id() * kFetchBytes; offset < streams.head_bytes; offset += kWarpSize * kFetchBytes) {
      asm volatile("prefetch.global.L2 [%0];" ::"l"(head + offset));
    }
  }
}

/// How a variant spends its registers: 168 a thread leave room for three blocks on an SM.
template <typename Encoding, int kTiles>
struct Budget {
  static constexpr int kRecordRegisters = sizeof(Encoding) / 4;
  static constexpr int kTokenRegisters = 16 * kTiles;  // Sums, and columns on their way to shared memory.
  static constexpr bool kReadsAlphabet = requires { Encoding::kExtensionBytes; };
  /// With few tokens a warp loads the next record while it works. With many, the other warps' work covers its wait.
  static constexpr int kRecordsInFlight = 2 * kRecordRegisters + kTokenRegisters <= 132 ? 2 : 1;
  static constexpr int kBlocksPerSm = kRecordRegisters + kTokenRegisters + (kReadsAlphabet ? 16 : 0) <= 140 ? 3 : 2;
};

/// A thread's share of the tokens' columns for one record, between global and shared memory.
template <typename Shared, int kTiles>
struct TokenColumns {
  static constexpr int kTokensPerPass = kThreads / Shared::kPieces;
  static constexpr int kPasses = kTiles * kTileRows / kTokensPerPass;
  uint4 pieces[kPasses];

  __device__ static int token(int pass) { return pass * kTokensPerPass + threadIdx.x / Shared::kPieces; }
  __device__ static int place() { return threadIdx.x % Shared::kPieces; }

  /// Rows past the last token are zeros.
  __device__ __forceinline__ void load(const Product& product, int first_column) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const Half* from = product.x.row(token(pass)) + first_column + Shared::column_at(place());
      pieces[pass] = token(pass) < product.tokens ? __ldg(reinterpret_cast<const uint4*>(from)) : uint4{};
    }
  }

  __device__ __forceinline__ void store(Shared& shared) const {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) shared.pieces[token(pass)][place()] = pieces[pass];
  }
};

/// Writes four consecutive outputs of one token.
__device__ __forceinline__ void write_outputs(const Product& product, int token, int row, const Floats<4>& sums) {
  const int rows_left = product.weights.rows - row;
  if (token >= product.tokens || rows_left <= 0) return;
  if (product.gated_out.data != nullptr) {
    const std::uint32_t pair = narrow(silu(sums[0]) * sums[1], silu(sums[2]) * sums[3], product.saturations);
    *reinterpret_cast<std::uint32_t*>(product.gated_out.row(token) + row / 2) = pair;
    return;
  }
  const int column = product.weights.first_row + row;
  float* out = product.planes + blockIdx.y * product.plane_stride + token * product.stride + column;
  if (rows_left >= 4 && column % 4 == 0) return sums.store(out);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (i < rows_left) out[i] = sums[i];
  }
}

/// An idle tile costs little while memory is the limit, so only the K-quants, which most files are made of, have every
/// variant. Later cards run Volta's instruction only to check it: every tile count with Q4_K, and the fewest and the
/// most with the others.
template <typename Mma, typename Encoding>
constexpr bool has_variant(int tiles, int architecture) {
  constexpr bool kIsQ4 = std::is_same_v<Encoding, AffineEncoding<4>>;
  if (kIsQ4 || tiles == 1 || tiles == 8) return true;
  if (std::is_same_v<Mma, VoltaMma> && architecture >= 75) return false;
  return tiles % 2 == 1 || std::is_same_v<Encoding, AffineEncoding<5>> || std::is_same_v<Encoding, SixBitEncoding>;
}

#ifdef __CUDA_ARCH__
inline constexpr int kArchitecture = __CUDA_ARCH__ / 10;
#else
inline constexpr int kArchitecture = 70;
#endif

template <typename Mma, typename Encoding, int kTiles>
__global__ void __launch_bounds__(kThreads, Budget<Encoding, kTiles>::kBlocksPerSm) linear_kernel(Product product) {
  if constexpr (kCompiles<Mma> && has_variant<Mma, Encoding>(kTiles, kArchitecture)) {
    constexpr int kColumns = kRecordColumns<Encoding>;
    constexpr int kDepth = Budget<Encoding, kTiles>::kRecordsInFlight;
    using Shared = NarrowRows<kTiles * kTileRows, kColumns>;
    __shared__ Shared shared;

    const int row_records = product.weights.columns / kColumns;
    const int begin = row_records * blockIdx.y / gridDim.y;
    const int end = row_records * (blockIdx.y + 1) / gridDim.y;
    const int first_row = (blockIdx.x * kWarps + warp_id()) * kSlabRows;
    // A warp past the last row still helps with the tokens. It repeats the last records and writes nothing.
    const int first_record = min(first_row, product.weights.rows - 1) / kSlabRows * row_records;
    const Alphabet& alphabet = product.weights.alphabet;

    TokenColumns<Shared, kTiles> columns;
    Encoding weights[kDepth];
    const auto load = [&](int record, Encoding& into) {
      if (record >= end) return;
      columns.load(product, record * kColumns);
      into.template load<Mma>(
          record_at<Encoding>(product.weights.records, first_record + record, product.weights.record_bytes), alphabet);
    };

    // A wait for one load is a wait for all that are in flight, so new ones are issued just after that wait.
    Tile tiles[kTiles] = {};
    load(begin, weights[0]);
    for (int first = begin; first < end; first += kDepth) {
#pragma unroll
      for (int i = 0; i < kDepth; ++i) {
        if (first + i >= end) break;
        __syncthreads();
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
    prefetch_heads(product.next);

    const int row = first_row + Mma::first_row();
    Floats<4> scales;
#pragma unroll
    for (int i = 0; i < 4; ++i) scales[i] = row_scale(product.weights, row + i);
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      Floats<4>& sums = tiles[i / 2].of[i % 2];
#pragma unroll
      for (int j = 0; j < 4; ++j) sums[j] = __fmul_rn(sums[j], scales[j]);
      write_outputs(product, i / 2 * kTileRows + Mma::narrow_row(i % 2), row, sums);
    }
  }
}

/// Launches the first variant from `kTiles` on that holds the tokens.
template <typename Mma, typename Encoding, int kTiles = 1>
void launch_variant(const Context& context, const Product& product, const Grid& grid) {
  static const int architecture = compiled_architecture();
  if constexpr (has_variant<Mma, Encoding>(kTiles, 70)) {
    if (product.tokens <= kTiles * kTileRows && has_variant<Mma, Encoding>(kTiles, architecture)) {
      return launch(context, linear_kernel<Mma, Encoding, kTiles>, grid, product);
    }
  }
  if constexpr (kTiles < 8) launch_variant<Mma, Encoding, (kTiles < 5 ? kTiles + 1 : 8)>(context, product, grid);
}

template <typename Encoding>
void launch_encoded(const Context& context, const Product& product, int planes) {
  const Grid grid{dim3(ceil_div(product.weights.rows, kBlockOutputs), planes), kThreads};
  with_primitive(context.primitive, [&]<typename Mma>(Mma) { launch_variant<Mma, Encoding>(context, product, grid); });
}

}  // namespace tandem::kernels::cuda
