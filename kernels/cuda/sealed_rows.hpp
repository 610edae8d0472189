// Kernels on both ends of an exchange in which something else, such as a copy engine, moves the rows. They add as
// exchange.hpp does, and give the same bits.
//
// A row travels as FP16, followed by a seal: its checksum plus the number of the transfer. The receiver checks the
// seal, so it notices a row that is damaged, and also one that never came and left an older row in its place.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/cuda/runtime.hpp"
#include "kernels/norm.hpp"

namespace tandem::kernels::cuda {

/// The FP16 values from one sealed row to the next. The seal takes a whole 32-byte sector.
TANDEM_HOST_DEVICE constexpr int sealed_stride(int width) { return width + 16; }

/// What one transfer brought.
struct Delivery {
  std::array<const Half*, kMaxRanks> rows{};  ///< Sealed rows from each rank.
  int ranks = 0;
  std::uint32_t number = 0;
  int* damaged = nullptr;  ///< In pinned memory. Set if a seal does not match its row.
};

/// Writes the op's update to `out`, sealed for transfer `number`.
void seal_update(const Context& context, const AddNorm& op, Half* out, std::uint32_t number);

/// AddNorm of the sum of the delivered updates. With `seals_output`, `op.out` becomes sealed rows for the next
/// transfer, and may be one of the updates.
void add_norm_delivered(const Context& context, const AddNorm& op, const Delivery& updates, bool seals_output = false);

/// Fills `op.out` with the first `share_rows` rows from each rank, one rank after another, up to `op.rows`.
void join_shares(const Context& context, const AddNorm& op, const Delivery& shares, int share_rows);

}  // namespace tandem::kernels::cuda
