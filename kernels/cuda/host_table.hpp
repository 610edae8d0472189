// An embedding table in host memory, in the encoding that it would have on the GPU, so it gives the same bits.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "kernels/cuda/packed_weights.hpp"

namespace tandem::kernels::cuda {

class WeightLoader;

/// Rows are packed in slabs. A lookup brings each token's slab to a small table on the GPU, and decodes it there.
class HostTable final : public Weights {
 public:
  static constexpr int kSlab = 32;  ///< Rows that share their records.
  static constexpr int kPieceSlabs = 512;
  static constexpr int kBatch = kMaxRoundRows;  ///< Tokens that are looked up together.

  /// The start of the small table's memory. Its records follow.
  struct alignas(256) Batch {
    int rows[kBatch];  ///< Each token's row in the small table, or -1 if the whole one lacks it.
    float scales[kBatch][kSlab];
  };

  /// Where the slabs lie. A piece holds the scales of kPieceSlabs slabs, and then their records.
  struct Slabs {
    const std::byte* const* pieces = nullptr;
    int rows = 0;
    int slab_bytes = 0;  ///< Of a slab's records.

    [[nodiscard]] __host__ __device__ const float* scales(int row) const {
      return reinterpret_cast<const float*>(pieces[row / kSlab / kPieceSlabs]) + row / kSlab % kPieceSlabs * kSlab;
    }
    [[nodiscard]] __host__ __device__ const std::byte* records(int row) const {
      return pieces[row / kSlab / kPieceSlabs] + sizeof(float) * kPieceSlabs * kSlab +
             std::size_t{1} * slab_bytes * (row / kSlab % kPieceSlabs);
    }
  };

  HostTable(const Context& context, const WeightSource& source);

  /// It can be recorded in a graph.
  Partials embed(const Embed& op) const;

 private:
  /// For a table that is not all pinned: what a host function needs to fill `bounce_`.
  struct HostGather {
    const HostTable* table = nullptr;
    int first_token = 0;
    int tokens = 0;
  };

  void add_piece(WeightLoader& loader, const WeightSource& source);
  void gather_on_host(const int* tokens, int first_token, int count) const;
  static void fill_bounce(void* gather);
  [[nodiscard]] std::size_t batch_bytes(int tokens) const {
    return sizeof(Batch) + std::size_t{1} * slab_bytes_ * tokens;
  }

  const Context& context_;
  int slab_bytes_ = 0;
  std::vector<Memory> pieces_;
  std::vector<const std::byte*> addresses_;  ///< Of the pieces.
  std::unique_ptr<Weights> small_;           ///< PackedWeights whose segment lies in `batch_`.
  Memory batch_{nullptr, nullptr};
  Memory device_addresses_{nullptr, nullptr};             ///< Only if all pieces are pinned.
  Memory bounce_{nullptr, nullptr};                       ///< Otherwise, a pinned twin of `batch_`.
  mutable std::array<HostGather, kBatch + 1> gathers_{};  ///< By their tokens. Graphs keep pointers to them.
};

/// Fills a Batch and the records after it from pinned pieces.
void gather_slabs(const Context& context, const HostTable::Slabs& slabs, const int* tokens, int first_token, int count,
                  HostTable::Batch* batch);

}  // namespace tandem::kernels::cuda
