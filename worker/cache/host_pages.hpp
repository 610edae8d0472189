// The pages in host memory, and the mean keys by which a window chooses among them.
#pragma once

#include <span>
#include <vector>

#include "proto/messages.hpp"
#include "worker/cache/state_pages.hpp"

namespace tandem::worker {

/// Its memory takes no room until it is used.
class HostPages {
 public:
  HostPages(kernels::Backend& backend, const ShardShape& shape, const Buffers& buffers, int pages);

  /// These pages, or the GPU's.
  [[nodiscard]] const PagePool& pool(proto::Tier tier) const;
  /// Keeps the mean keys of GPU pages with their copies in `host_pages`.
  void store_mean_keys(std::span<const int> pages, std::span<const int> host_pages);
  /// For each page, the sum over heads of the cosine between its mean key and Buffers::query_sums.
  std::vector<float> rate(std::span<const int> pages);

 private:
  [[nodiscard]] float* mean_keys_of(int host_page) const;

  kernels::Backend& backend_;
  const ShardShape& shape_;
  const Buffers& buffers_;
  PagePool device_;
  kernels::Memory memory_;
  PagePool host_;
  kernels::Memory mean_keys_;  ///< [host page][Buffers::summary_floats], each head's of length 1.
};

}  // namespace tandem::worker
