// A checkpoint's state is kept in KV pages, so one pool and one way of moving pages serve both.
//
// The first page is a copy of the sequence's partial last page. The layers of the others, taken in order, hold the last
// hidden row and then the recurrent state.
#pragma once

#include <cstddef>
#include <span>

#include "worker/model/buffers.hpp"

namespace tandem::worker {

/// The backend's KV memory, [layer][page].
struct PagePool {
  PagePool(const Buffers& buffers, int layers);

  [[nodiscard]] std::byte* at(int page, int layer = 0) const { return data + layer * pitch + page * layer_bytes; }
  [[nodiscard]] std::size_t page_bytes() const { return layer_bytes * layers; }

  std::byte* data;
  std::size_t layer_bytes;  ///< Of one layer of one page.
  std::size_t pitch;
  int layers;
  int pages;
};

struct SlotState {
  std::span<std::byte> recurrent;
  std::span<std::byte> hidden;
  int partial_page = -1;  ///< -1 if the sequence ends on a page edge.
};

int count_state_pages(std::size_t recurrent_bytes, std::size_t layer_bytes, int layers);

/// Both only queue copies.
void save_state(kernels::Backend& backend, const PagePool& pool, const SlotState& state, std::span<const int> pages);
void restore_state(kernels::Backend& backend, const PagePool& pool, const SlotState& state, std::span<const int> pages);

}  // namespace tandem::worker
