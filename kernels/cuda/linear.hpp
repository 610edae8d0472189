// One launch of the linear kernel.
#pragma once

#include "kernels/cuda/packed_weights.hpp"
#include "kernels/divisor.hpp"

namespace tandem::kernels::cuda {

inline constexpr int kWarpOutputs = 32;
inline constexpr int kBandWarps = 8;
inline constexpr int kBandOutputs = kBandWarps * kWarpOutputs;

/// How a matrix is dealt to the SMs. Its rows form *bands* of kBandOutputs, and a *step* is one record for each warp of
/// a band. The steps, band after band, are cut into equal *shares*, and eight warps on one SM work through each.
/// More than kMaxRoundRows tokens take several *passes*, and each pass has all the bands again.
struct Cut {
  int bands;            ///< Of all passes.
  Divisor pass_bands;   ///< Of one.
  Divisor row_records;  ///< The steps of a band.
  Divisor shares;
  /// With `bands * planes` shares, each writes a plane of its band. With any other number there is one plane: a share
  /// that stops inside a band hands its sums to the share that finishes the band.
  Divisor planes;

  /// The records from `begin` to `end` of one band.
  struct Run {
    int band;
    int begin;
    int end;
  };

  [[nodiscard]] int passes() const { return bands / pass_bands; }
  [[nodiscard]] TANDEM_HOST_DEVICE bool hands_over() const { return shares.value() != bands * planes.value(); }
  [[nodiscard]] TANDEM_HOST_DEVICE int first_step(int share) const {
    return bands * row_records.value() * share / shares;
  }

  /// The part of the steps from `first` to `end` that lies in the last of their bands.
  [[nodiscard]] TANDEM_HOST_DEVICE Run last_run(int first, int end) const {
    const int band = (end - 1) / row_records;
    const int start = band * row_records.value();
    return {band, first > start ? first - start : 0, end - start};
  }
};

/// The unfinished sums of one warp of a share. They are posted (posted.cuh), so all is 0 between launches.
struct Handover {
  alignas(128) uint4 sums[kMaxRoundRows * kWarpOutputs / 4];
};

/// The product that comes next.
struct Upcoming {
  const std::byte* records;
  int record_bytes;
  int rows;
  Cut cut;         ///< Of no shares if none is known.
  int head_bytes;  ///< To prefetch for each warp.
};

struct Product {
  Segment weights;
  Cut cut;
  Handover* handovers;  ///< [share][warp].
  HalfRows x;
  int tokens;
  float* planes;  ///< [plane][token][stride].
  int stride;
  int plane_stride;
  HalfRows gated_out;  ///< If not null, the rows are interleaved, and SwiGLU goes here instead.
  unsigned long long* saturations;
  Upcoming next;
};

void launch_product(const Context& context, const Product& product);

/// The same, if the weights have this encoding.
template <typename Encoding>
void launch_encoded(const Context& context, const Product& product);

}  // namespace tandem::kernels::cuda
