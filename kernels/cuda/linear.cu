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

/// Where each warp of a product starts to read.
struct Streams {
  const std::byte* records;
  int record_bytes;
  int row_records;
  int planes;
  int count;       ///< Slab rows times planes.
  int head_bytes;  ///< Of each, to prefetch.
};

struct Product {
  Segment weights;
  HalfRows x;
  int tokens;
  float* planes;  ///< [plane][token][stride].
  int stride;
  int plane_stride;
  HalfRows gated_out;  ///< If not null, the rows are interleaved, and SwiGLU goes here instead.
  unsigned long long* saturations;

  Streams next;
};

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
  /// With few tokens a warp loads the next record while it works. With many, the other warps' work covers its wait.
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
  float* out = product.planes + blockIdx.y * product.plane_stride + token * product.stride + column;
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
    const auto load = [&](int record, Encoding& into) {
      if (record >= end) return;
      columns.load(product, record * kColumns);
      into.template load<Mma>(records[record]);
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
          Mma::multiply(tiles, shared, slab,
                        [&](int unit, int piece) { return weights[i].decode(slab * kLaneUnits + unit, piece); });
        }
        if (kDepth == 1) load(first + 1, weights[0]);
      }
    }
    prefetch_heads(product.next);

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
                        : tiles <= 4 ? linear_kernel<Mma, Encoding, 4>
                        : tiles <= 5 ? linear_kernel<Mma, Encoding, 5>
                                     : linear_kernel<Mma, Encoding, 8>;
    launch(context, kernel, grid, product);
  });
}

int planes_for(const Context& context, const Weights& weights, int rows) {
  if (weights.role == WeightRole::kTable || static_cast<const PackedWeights&>(weights).interleaved) return 1;
  const int blocks = context.configuration.blocks_per_sm * context.multiprocessors;
  const int most = std::min(kMaxPlanes / ceil_div(rows, kMaxRoundRows), weights.columns / kColumnMultiple);
  return std::clamp(blocks / ceil_div(weights.rows, kWarps * kSlabRows), 1, most);
}

/// Of the first segment of `op.next`.
Streams next_streams(const Context& context, const Linear& op) {
  if (op.next == nullptr) return {};
  const Segment& segment = static_cast<const PackedWeights*>(op.next)->segments.front();
  return with_encoding(segment.type, [&]<typename Encoding>(Encoding) {
    Streams streams{segment.records,
                    sizeof(typename Encoding::Record),
                    segment.columns / kRecordColumns<Encoding>,
                    planes_for(context, *op.next, op.rows),
                    0,
                    0};
    streams.count = ceil_div(segment.rows, kSlabRows) * streams.planes;
    streams.head_bytes = std::min((context.configuration.prefetch_mib << 20) / streams.count,
                                  streams.row_records / streams.planes * streams.record_bytes);
    return streams;
  });
}

/// Writes to `gated_out` if that is not null, and otherwise to the result.
Partials stream(const Context& context, const Linear& op, HalfRows gated_out) {
  const auto& weights = static_cast<const PackedWeights&>(*op.weights);
  const int stride = product_stride(weights.rows);
  const Partials result{op.scratch, stride, planes_for(context, weights, op.rows), op.rows * stride};
  for (int first = 0; first < op.rows; first += kMaxRoundRows) {
    for (const Segment& segment : weights.segments) {
      const bool is_last = first + kMaxRoundRows >= op.rows && &segment == &weights.segments.back();
      launch_product(context,
                     {segment, op.x.from_row(first), std::min(kMaxRoundRows, op.rows - first),
                      op.scratch + first * stride, stride, result.plane_stride, gated_out.from_row(first),
                      context.saturations, is_last ? next_streams(context, op) : Streams{}},
                     result.planes);
    }
  }
  return result;
}

}  // namespace

Partials stream_linear(const Context& context, const Linear& op) { return stream(context, op, {}); }

void stream_gated_linear(const Context& context, const GatedLinear& op) { stream(context, op.product, op.out); }

}  // namespace tandem::kernels::cuda
