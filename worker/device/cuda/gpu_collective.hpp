#pragma once

#include <algorithm>
#include <memory>
#include <utility>

#include "worker/device/cuda/bulk_exchange.hpp"

namespace tandem::worker {

/// Sends each exchange by the part that suits its size. The parts may take different routes.
struct GpuCollective final : Collective {
  /// A bulk exchange takes some 50 us to start, so up to this many rows go by the route of rounds, a round's at a time.
  static constexpr int kMostSlicedRows = 4 * kMaxRoundRows;

  std::unique_ptr<Collective> rounds;  ///< It takes up to kMaxRoundRows rows, all_gather() and sample().
  std::unique_ptr<BulkExchange> bulk;

  GpuCollective(std::unique_ptr<Collective> for_rounds, std::unique_ptr<BulkExchange> for_bulk)
      : rounds(std::move(for_rounds)), bulk(std::move(for_bulk)) {}

  void add_norm(const kernels::AddNorm& op) override {
    if (op.rows > kMostSlicedRows) return bulk->add_norm(op);
    for (int first = 0; first < op.rows; first += kMaxRoundRows) {
      rounds->add_norm(op.slice(first, std::min(kMaxRoundRows, op.rows - first)));
    }
  }

  void begin_add_norm(const kernels::AddNorm& op, int lane) override {
    op.rows <= kMostSlicedRows ? add_norm(op) : bulk->begin_add_norm(op, lane);
  }

  void finish_add_norm(int lane) override { bulk->finish_add_norm(lane); }
  [[nodiscard]] bool scatters(int rows) const override { return rows > kMostSlicedRows && bulk->scatters(); }
  void all_gather(const void* mine, void* all, std::size_t bytes) override { rounds->all_gather(mine, all, bytes); }

  void sample(kernels::Backend& backend, const kernels::Summarize& own, const kernels::Pick& pick) override {
    rounds->sample(backend, own, pick);
  }

  void check() override {
    rounds->check();
    bulk->check();
  }

  double waited_seconds() override { return rounds->waited_seconds(); }
};

}  // namespace tandem::worker
