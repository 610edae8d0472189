#include "worker/cache/host_pages.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/cpu/memory.hpp"
#include "worker/require.hpp"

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

void HostPages::run(const proto::Shuttle& command) {
  const auto exists = [&](const proto::PageCopy& copy) { return device_.has(copy.page) && host_.has(copy.host_page); };
  require(std::ranges::all_of(command.stores, exists) && std::ranges::all_of(command.loads, exists),
          "a shuttle goes between pages that exist");
  const auto copy = [&](const PagePool& to, int to_page, const PagePool& from, int from_page) {
    backend_.copy_strided({to.at(to_page), to.pitch, from.at(from_page), from.pitch, to.layer_bytes,
                           static_cast<std::size_t>(to.layers)});
  };
  for (std::span<const proto::PageCopy> left = command.stores; !left.empty();) {
    const std::size_t count = std::min<std::size_t>(left.size(), Buffers::kSummarizedPages);
    store_mean_keys(left.first(count));
    left = left.subspan(count);
  }
  for (const auto& [page, host_page] : command.stores) copy(host_, host_page, device_, page);
  for (const auto& [page, host_page] : command.loads) copy(device_, page, host_, host_page);
  backend_.synchronize();
}

void HostPages::store_mean_keys(std::span<const proto::PageCopy> copies) {
  const int count = static_cast<int>(copies.size());
  const int floats = buffers_.summary_floats;
  const int layer_floats = shape_.kv_heads * kContentDims;
  std::vector<int> pages(count);
  std::ranges::transform(copies, pages.begin(), &proto::PageCopy::page);
  backend_.upload(buffers_.summarized_pages, pages.data(), std::span(pages).size_bytes());
  for (int layer = 0; layer < floats / layer_floats; ++layer) {
    backend_.mean_keys({buffers_.kv_pages(layer), shape_.kv_heads, buffers_.summarized_pages, count,
                        buffers_.mean_keys + std::ptrdiff_t{layer} * layer_floats, floats});
  }
  std::vector<float> keys(std::size_t{1} * count * floats);
  backend_.download(keys.data(), buffers_.mean_keys, std::span(keys).size_bytes());
  for (int i = 0; i < count; ++i) {
    std::copy_n(keys.begin() + std::ptrdiff_t{i} * floats, floats, mean_keys_of(copies[i].host_page));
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
