// A checkpoint's state is kept in KV pages, so one pool and one way of moving pages serve both.
//
// The first page is a copy of the sequence's partial last page. The layers of the others, taken in order, hold
// the regions of the slot's state. Each region starts a layer and takes at least one, even if it is empty. An appendix
// starts a page of its own after those, so that a state without it is a prefix of the state with it.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "worker/model/buffers.hpp"

namespace tandem::worker {

/// Pages in the backend's memory, which is [layer][page], or in the host's, which is [page][layer].
struct PagePool {
  PagePool(const Buffers& buffers, int layer_count);
  /// Pages of the same size as this pool's, in host memory.
  [[nodiscard]] PagePool on_host(std::byte* memory, int page_count) const;

  [[nodiscard]] std::byte* at(int page, int layer = 0) const { return data + layer * pitch + page * page_pitch; }
  [[nodiscard]] std::size_t page_bytes() const { return layer_bytes * layers; }
  [[nodiscard]] bool has(int page) const { return page >= 0 && page < pages; }

  std::byte* data;
  std::size_t layer_bytes;  ///< Of one layer of one page.
  std::size_t pitch;        ///< From layer to layer.
  std::size_t page_pitch;
  int layers;
  int pages;
};

/// All that a sequence needs, besides its whole pages, to go on from where it is.
struct SlotState {
  std::vector<std::span<std::byte>> regions;  ///< The drafter's, then the recurrent state.
  std::byte* partial_page = nullptr;          ///< Its first layer; null if the sequence ends on a page edge.
  std::size_t layer_pitch = 0;
  std::span<std::byte> appendix{};  ///< What the sequence can do without: see Drafter::appendix().
};

int count_state_pages(std::span<const std::size_t> region_bytes, std::size_t layer_bytes, int layers,
                      std::size_t appendix_bytes = 0);

/// Both only queue copies. `pages` are in `pool`.
void save_state(kernels::Backend& backend, const PagePool& pool, const SlotState& state, std::span<const int> pages);
void restore_state(kernels::Backend& backend, const PagePool& pool, const SlotState& state, std::span<const int> pages);

}  // namespace tandem::worker
