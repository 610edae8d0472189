#include "worker/cache/host_pages.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/cpu/memory.hpp"
#include "proto/require.hpp"

namespace tandem::worker {

using kernels::kContentDims;

HostPages::HostPages(kernels::Backend& backend, const ShardShape& shape, const Buffers& buffers, int pages)
    : backend_(backend),
      shape_(shape),
      buffers_(buffers),
      device_(buffers, shape.kv_layers),
      memory_(kernels::cpu::map_zeroed(pages * device_.page_bytes())),
      host_(device_.on_host(memory_.get(), pages)),
      mean_keys_(kernels::cpu::map_zeroed(sizeof(float) * pages * buffers.summary_floats)) {}

float* HostPages::mean_keys_of(int host_page) const {
  return reinterpret_cast<float*>(mean_keys_.get()) + std::ptrdiff_t{host_page} * buffers_.summary_floats;
}

const PagePool& HostPages::pool(proto::Tier tier) const {
  require(tier == proto::Tier::kGpu || tier == proto::Tier::kHost, "pages are on the GPU or in host memory");
  return tier == proto::Tier::kGpu ? device_ : host_;
}

void HostPages::store_mean_keys(std::span<const int> pages, std::span<const int> host_pages) {
  const int floats = buffers_.summary_floats;
  const int layer_floats = shape_.kv_heads * kContentDims;
  for (int first = 0; first < std::ssize(pages); first += Buffers::kSummarizedPages) {
    const int count = std::min(static_cast<int>(pages.size()) - first, Buffers::kSummarizedPages);
    backend_.upload(buffers_.summarized_pages, &pages[first], sizeof(int) * count);
    for (int layer = 0; layer < floats / layer_floats; ++layer) {
      backend_.mean_keys({buffers_.kv_pages(layer), shape_.kv_heads, buffers_.summarized_pages, count,
                          buffers_.mean_keys + std::ptrdiff_t{layer} * layer_floats, floats});
    }
    std::vector<float> keys(std::size_t{1} * count * floats);
    backend_.download(keys.data(), buffers_.mean_keys, std::span(keys).size_bytes());
    for (int i = 0; i < count; ++i) {
      std::copy_n(keys.begin() + std::ptrdiff_t{i} * floats, floats, mean_keys_of(host_pages[first + i]));
    }
  }
}

std::vector<float> HostPages::rate(std::span<const int> pages) {
  require(std::ranges::all_of(pages, [&](int page) { return host_.has(page); }), "rated pages must exist");
  std::vector<float> queries(buffers_.summary_floats);
  backend_.download(queries.data(), buffers_.query_sums, std::span(queries).size_bytes());
  for (auto head = queries.begin(); head != queries.end(); head += kContentDims) {
    const float length = std::sqrt(std::inner_product(head, head + kContentDims, head, 0.0F));
    if (length > 0) std::for_each(head, head + kContentDims, [&](float& value) { value /= length; });
  }
  std::vector<float> ratings(pages.size());
  std::ranges::transform(pages, ratings.begin(), [&](int page) {
    return std::transform_reduce(queries.begin(), queries.end(), mean_keys_of(page), 0.0F);
  });
  return ratings;
}

}  // namespace tandem::worker
