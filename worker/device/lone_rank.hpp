#pragma once

#include <utility>

#include "worker/device/device.hpp"

namespace tandem::worker {

/// The collective of a rank that has no peers.
class LoneRank final : public Collective {
 public:
  /// Queues a copy within the backend's memory.
  using Copy = std::function<void(void* to, const void* from, std::size_t bytes)>;

  static Connection connect(kernels::Backend& backend, Copy copy) {
    return {.collective = std::make_unique<LoneRank>(backend, std::move(copy)), .name = "none", .probe = {}};
  }

  LoneRank(kernels::Backend& backend, Copy copy) : backend_(backend), copy_(std::move(copy)) {}

  void add_norm(const kernels::AddNorm& op) override { backend_.add_norm(op); }
  void all_gather(const void* mine, void* all, std::size_t bytes) override { copy_(all, mine, bytes); }
  void sample(kernels::Backend& backend, const kernels::Summarize& own, const kernels::Pick& pick) override {
    backend.sample(own, pick);
  }
  void check() override {}

 private:
  kernels::Backend& backend_;
  Copy copy_;
};

}  // namespace tandem::worker
