#pragma once

#include <memory>
#include <utility>

#include "worker/device/cuda/bulk_exchange.hpp"

namespace tandem::worker {

/// Sends each exchange by the part that suits its size. The parts may take different routes.
struct GpuCollective final : Collective {
  std::unique_ptr<Collective> rounds;  ///< For up to kMaxRoundRows rows, and for all_gather().
  std::unique_ptr<BulkExchange> bulk;

  GpuCollective(std::unique_ptr<Collective> for_rounds, std::unique_ptr<BulkExchange> for_bulk)
      : rounds(std::move(for_rounds)), bulk(std::move(for_bulk)) {}

  void add_norm(const kernels::AddNorm& op) override {
    op.rows <= kMaxRoundRows ? rounds->add_norm(op) : bulk->add_norm(op);
  }

  void begin_add_norm(const kernels::AddNorm& op, int lane) override {
    op.rows <= kMaxRoundRows ? rounds->add_norm(op) : bulk->begin_add_norm(op, lane);
  }

  void finish_add_norm(int lane) override { bulk->finish_add_norm(lane); }
  [[nodiscard]] bool scatters(int rows) const override { return rows > kMaxRoundRows && bulk->scatters(); }
  void all_gather(const void* mine, void* all, std::size_t bytes) override { rounds->all_gather(mine, all, bytes); }

  void check() override {
    rounds->check();
    bulk->check();
  }

  double waited_seconds() override { return rounds->waited_seconds(); }
};

}  // namespace tandem::worker
