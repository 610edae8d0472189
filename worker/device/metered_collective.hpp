#pragma once

#include <utility>

#include "worker/device/device.hpp"

namespace tandem::worker {

/// Counts what another collective sends and how long it waits.
class MeteredCollective final : public Collective {
 public:
  /// `value_bytes` is the size in which an update's values travel. `traffic` must outlive the result.
  static Connection wrap(Connection connection, int ranks, std::size_t value_bytes, Traffic& traffic) {
    connection.collective =
        std::make_unique<MeteredCollective>(std::move(connection.collective), ranks - 1, value_bytes, traffic);
    return connection;
  }

  MeteredCollective(std::unique_ptr<Collective> inner, int peers, std::size_t value_bytes, Traffic& traffic)
      : inner_(std::move(inner)), peers_(peers), value_bytes_(value_bytes), traffic_(traffic) {}

  void add_norm(const kernels::AddNorm& op) override {
    traffic_.sent_bytes += peers_ * value_bytes_ * op.rows * op.norm.width;
    inner_->add_norm(op);
  }

  void begin_add_norm(const kernels::AddNorm& op, int lane) override {
    // Each peer gets its share of the update, and then this rank's share of the result.
    const std::size_t rows = scatters(op.rows) ? 2 * ceil_div<std::size_t>(op.rows, peers_ + 1) : op.rows;
    traffic_.sent_bytes += peers_ * value_bytes_ * rows * op.norm.width;
    inner_->begin_add_norm(op, lane);
  }

  void finish_add_norm(int lane) override { inner_->finish_add_norm(lane); }
  [[nodiscard]] bool scatters(int rows) const override { return inner_->scatters(rows); }

  void all_gather(const void* mine, void* all, std::size_t bytes) override {
    traffic_.sent_bytes += peers_ * bytes;
    inner_->all_gather(mine, all, bytes);
  }

  void sample(kernels::Backend& backend, const kernels::Summarize& own, const kernels::Pick& pick) override {
    traffic_.sent_bytes += peers_ * sizeof(kernels::RowSummary) * own.rows;
    inner_->sample(backend, own, pick);
  }

  void check() override {
    inner_->check();
    traffic_.waited_seconds = inner_->waited_seconds();
  }

 private:
  std::unique_ptr<Collective> inner_;
  std::size_t peers_;
  std::size_t value_bytes_;
  Traffic& traffic_;
};

}  // namespace tandem::worker
