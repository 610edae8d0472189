// The linear kernel for up to 64 tokens. Its time is that of reading the weights, so each is read once, straight into
// the registers of the lane that decodes it. A warp owns 32 outputs and walks along K one record at a time; the warps
// of a block share the tokens' columns for that record through shared memory.
//
// Matrices with too few outputs to fill the GPU are also cut along K, into the planes of a Partials. The cut depends on
// the matrix and the card alone, and a warp sums in the order of K, so no token's result depends on the token count.
#include <algorithm>

#include "kernels/cuda/encodings.cuh"
#include "kernels/cuda/ops.hpp"

namespace tandem::kernels::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;

struct Product {
  Segment weights;
  HalfRows x;
  int tokens;
  float* planes;  ///< [plane][token][stride].
  int stride;
  HalfRows gated_out;  ///< If not null, the rows are interleaved, and SwiGLU goes here instead.
  unsigned long long* saturations;
};

/// How a variant spends its registers: 168 a thread leave room for three blocks on an SM.
template <typename Encoding, int kTiles>
struct Budget {
  static constexpr int kRecordRegisters = sizeof(Encoding) / 4;
  static constexpr int kTokenRegisters = 16 * kTiles;  // Sums, and columns on their way to shared memory.
  /// With few tokens a warp keeps a second record in flight. With many, the other warps' work covers its wait.
  static constexpr int kRecordsInFlight = 2 * kRecordRegisters + kTokenRegisters <= 132 ? 2 : 1;
  static constexpr int kBlocksPerSm = kRecordRegisters + kTokenRegisters <= 140 ? 3 : 2;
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
  float* out = product.planes + std::size_t{blockIdx.y * product.tokens + token} * product.stride + column;
  if (rows_left >= 4 && column % 4 == 0) return sums.store(out);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (i < rows_left) out[i] = sums[i];
  }
}

template <typename Mma, typename Encoding, int kTiles>
__global__ void __launch_bounds__(kThreads, Budget<Encoding, kTiles>::kBlocksPerSm) linear_kernel(Product product) {
  if constexpr (kCompiles<Mma>) {
    constexpr int kColumns = kRecordColumns<Encoding>;
    constexpr int kDepth = Budget<Encoding, kTiles>::kRecordsInFlight;
    using Shared = NarrowRows<kTiles * kTileRows, kColumns>;
    __shared__ Shared shared;

    const int row_records = product.weights.columns / kColumns;
    const int begin = row_records * blockIdx.y / gridDim.y;
    const int end = row_records * (blockIdx.y + 1) / gridDim.y;
    const int first_row = (blockIdx.x * kWarps + warp_id()) * kSlabRows;
    // A warp past the last row still helps with the tokens. It repeats the last records and writes nothing.
    const auto* records = reinterpret_cast<const typename Encoding::Record*>(product.weights.records) +
                          std::size_t{1} * (min(first_row, product.weights.rows - 1) / kSlabRows) * row_records;

    TokenColumns<Shared, kTiles> columns;
    Encoding weights[kDepth];
    columns.load(product, begin * kColumns);
#pragma unroll
    for (int i = 0; i < kDepth; ++i) weights[i].template load<Mma>(records[min(begin + i, end - 1)]);

    Tile tiles[kTiles] = {};
    for (int first = begin; first < end; first += kDepth) {
#pragma unroll
      for (int i = 0; i < kDepth; ++i) {
        const int record = first + i;
        if (record >= end) break;
        __syncthreads();
        columns.store(shared);
        // Loads return in order, so the next columns must be asked for before any weights that are needed later.
        if (kDepth > 1 && record + 1 < end) columns.load(product, (record + 1) * kColumns);
        __syncthreads();
#pragma unroll
        for (int slab = 0; slab < Encoding::kSlabs; ++slab) {
          Mma::multiply(tiles, shared, slab,
                        [&](int unit, int piece) { return weights[i].decode(slab * kLaneUnits + unit, piece); });
        }
        if (record + kDepth < end) {
          if (kDepth == 1) columns.load(product, (record + 1) * kColumns);
          weights[i].template load<Mma>(records[record + kDepth]);
        }
      }
    }

#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      write_outputs(product, i / 2 * kTileRows + Mma::narrow_row(i % 2), first_row + Mma::first_row(),
                    tiles[i / 2].of[i % 2]);
    }
  }
}

void launch_product(const Context& context, const Product& product, int planes) {
  const Grid grid{dim3(ceil_div(product.weights.rows, kWarps * kSlabRows), planes), kThreads};
  const int tiles = ceil_div(product.tokens, kTileRows);
  with_kernel_types(context, product.weights.type, [&]<typename Mma, typename Encoding>(Mma, Encoding) {
    const auto kernel = tiles <= 1   ? linear_kernel<Mma, Encoding, 1>
                        : tiles <= 2 ? linear_kernel<Mma, Encoding, 2>
                        : tiles <= 3 ? linear_kernel<Mma, Encoding, 3>
                        : tiles <= 5 ? linear_kernel<Mma, Encoding, 5>
                                     : linear_kernel<Mma, Encoding, 8>;
    launch(context, kernel, grid, product);
  });
}

/// As many planes as give each SM up to two blocks, which keeps 70 KB of Q4_K in flight there.
int planes_for(const Context& context, const Weights& weights) {
  if (weights.role == WeightRole::kTable) return 1;
  static const int per_sm = getenv("TUNE_BLOCKS") ? atoi(getenv("TUNE_BLOCKS")) : 2;
  const int wanted = per_sm * context.multiprocessors / ceil_div(weights.rows, kWarps * kSlabRows);
  return std::clamp(wanted, 1, std::min(kMaxPlanes, weights.columns / kColumnMultiple));
}

}  // namespace

Partials stream_linear(const Context& context, const Linear& op) {
  const auto& weights = static_cast<const PackedWeights&>(*op.weights);
  const int planes = planes_for(context, weights);
  const int stride = product_stride(weights.rows);
  for (const Segment& segment : weights.segments) {
    launch_product(context, {segment, op.x, op.rows, op.scratch, stride, {}, nullptr}, planes);
  }
  return {op.scratch, stride, planes, op.rows * stride};
}

void stream_gated_linear(const Context& context, const GatedLinear& op) {
  const Segment& segment = static_cast<const PackedWeights&>(*op.product.weights).segments.front();
  launch_product(context, {segment, op.product.x, op.product.rows, nullptr, 0, op.out, context.saturations}, 1);
}

}  // namespace tandem::kernels::cuda
