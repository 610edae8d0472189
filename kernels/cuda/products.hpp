// The two routes of a product with packed weights.
#pragma once

#include <array>
#include <limits>

#include "kernels/cuda/cublas.hpp"
#include "kernels/cuda/packed_weights.hpp"

namespace tandem::kernels::cuda {

/// Up to here, a pass over the packed weights for each kMaxRoundRows rows beats expanding them for cuBLAS. Before
/// Ampere the streamed kernel has the same tensor-core instruction as cuBLAS, and keeps up with it for longer.
constexpr int most_streamed_rows(int architecture) { return (architecture < 80 ? 8 : 6) * kMaxRoundRows; }

/// The FP16 values of `scratch` that products with a matrix need.
std::size_t product_scratch_halves(const WeightSource& source);

class Products {
 public:
  static constexpr std::size_t kStreams = 4;  ///< Segments that run side by side.

  Products(const Context& context, Cublas& cublas);
  Products(const Products&) = delete;
  Products& operator=(const Products&) = delete;
  ~Products();

  /// Streamed products leave this many SMs free. That changes how they are cut, and so their bits.
  void leave_free(int multiprocessors) { free_sms_ = multiprocessors; }
  /// `scratch` has only this many bytes, so a larger matrix is expanded in slices.
  void limit_scratch(std::size_t bytes) { scratch_halves_ = bytes / sizeof(Half); }

  /// Streams the packed weights into the tensor cores, in a pass for each kMaxRoundRows rows. With a `gated_out`, the
  /// weights must be interleaved, and SwiGLU goes there instead of the result.
  Partials streamed(const Linear& op, Half* scratch, HalfRows gated_out = {});
  /// For many rows: expands the weights into the op's spare memory or else `scratch`, for cuBLAS.
  Partials expanded(const Linear& op, Half* scratch);

 private:
  /// A matrix's segments are cut to fill the GPU together, so they must run side by side.
  struct SideStream {
    cudaStream_t stream = nullptr;
    Event done;
  };

  Partials expanded_in_slices(const Linear& op, Half* scratch);
  /// Writes some outputs of `op` from their expanded rows, which share an `input`. `mapped` is scratch for that.
  void multiply_expanded(const Linear& op, int input, HalfRows matrix, int first_output, int outputs, HalfRows mapped);

  const Context& context_;
  Cublas& cublas_;
  std::size_t scratch_halves_ = std::numeric_limits<std::size_t>::max();
  int free_sms_ = 0;
  Memory handovers_;
  /// What `scratch` and the last Linear::spare hold, expanded.
  const Weights* in_scratch_ = nullptr;
  const Weights* in_spare_ = nullptr;
  Event forked_;
  std::array<SideStream, kStreams - 1> sides_;
};

}  // namespace tandem::kernels::cuda
