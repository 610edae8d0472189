// A small model's shape, and one rank's memory for it on the CPU.
#pragma once

#include <algorithm>
#include <cstring>

#include "tests/worker/small_config.hpp"
#include "worker/cache/host_pages.hpp"
#include "worker/draft/drafter.hpp"

namespace tandem::worker {

struct SmallRank {
  static constexpr int kPages = 12;

  std::size_t measure() const {
    Arena counter(nullptr);
    const Buffers counted(shape, *backend, capacity, counter);
    return counter.bytes();
  }

  /// A page's layers, one after the other.
  std::vector<std::byte> read(proto::Tier tier, int page) const {
    const PagePool& pool = host.pool(tier);
    std::vector<std::byte> bytes;
    for (int layer = 0; layer < pool.layers; ++layer) {
      bytes.insert(bytes.end(), pool.at(page, layer), pool.at(page, layer) + pool.layer_bytes);
    }
    return bytes;
  }

  /// Gives each layer of a GPU page its own value, and returns the page.
  std::vector<std::byte> fill(int page, int value) const {
    const PagePool& pool = host.pool(proto::Tier::kGpu);
    for (int layer = 0; layer < pool.layers; ++layer)
      std::memset(pool.at(page, layer), value + layer, pool.layer_bytes);
    return read(proto::Tier::kGpu, page);
  }

  std::unique_ptr<kernels::Backend> backend = kernels::make_cpu_backend(1);
  ShardShape shape{small_config(4), 0, 1, 27, 0, 1};
  Capacity capacity{.chunk = 64, .slots = 2, .pages = kPages};
  kernels::Memory memory = backend->allocate(measure());
  Arena arena{memory.get()};
  Buffers buffers{shape, *backend, capacity, arena};
  HostPages host{*backend, shape, buffers, kPages};
};

}  // namespace tandem::worker
