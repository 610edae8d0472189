// The pages in host memory, and what a window needs of them: copies within a step, and each page's mean keys.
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

  [[nodiscard]] const PagePool& pool() const { return host_; }
  /// Done on return.
  void run(const proto::Shuttle& command);
  /// For each page, the sum over heads of the cosine between its mean key and Buffers::query_sums.
  std::vector<float> rate(std::span<const int> pages);

 private:
  void store_mean_keys(std::span<const proto::PageCopy> copies);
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
