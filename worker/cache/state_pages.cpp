#include "worker/cache/state_pages.hpp"

#include <algorithm>
#include <vector>

#include "proto/require.hpp"

namespace tandem::worker {
namespace {

/// Runs of bytes that a slot and a checkpoint have in common.
struct Piece {
  std::byte* in_slot = nullptr;
  std::size_t slot_pitch = 0;
  std::byte* in_pages = nullptr;
  std::size_t width = 0;
  std::size_t rows = 0;
};

std::vector<Piece> pieces_of(const PagePool& pool, const SlotState& state, std::span<const int> pages) {
  std::vector<std::size_t> sizes(state.regions.size());
  std::ranges::transform(state.regions, sizes.begin(), std::ranges::size);
  require(std::ssize(pages) == count_state_pages(sizes, pool.layer_bytes, pool.layers, state.appendix.size()) &&
              std::ranges::all_of(pages, [&](int page) { return pool.has(page); }),
          "a state must fit its pages");
  std::vector<Piece> pieces;
  const std::size_t layers = pool.layers;
  if (state.partial_page != nullptr) {
    pieces.push_back({state.partial_page, state.layer_pitch, pool.at(pages[0]), pool.layer_bytes, layers});
  }
  std::size_t cell = layers;  // Counts the layers of all pages.
  const auto add = [&](std::span<std::byte> left) {
    while (!left.empty()) {
      const std::size_t width = std::min(left.size(), pool.layer_bytes);
      const std::size_t rows = std::min(left.size() / width, layers - cell % layers);
      pieces.push_back(
          {left.data(), width, pool.at(pages[cell / layers], static_cast<int>(cell % layers)), width, rows});
      left = left.subspan(width * rows);
      cell += rows;
    }
  };
  for (const std::span<std::byte> region : state.regions) {
    if (region.empty()) ++cell;
    add(region);
  }
  cell = round_up(cell, layers);
  add(state.appendix);
  return pieces;
}

}  // namespace

PagePool::PagePool(const Buffers& buffers, int layer_count)
    : data(buffers.page_memory(0, 0, 1).data()),
      layer_bytes(buffers.page_memory(0, 0, 1).size()),
      pitch(buffers.layer_pitch()),
      page_pitch(layer_bytes),
      layers(layer_count),
      pages(buffers.capacity.pages) {}

PagePool PagePool::on_host(std::byte* memory, int page_count) const {
  PagePool pool = *this;
  pool.data = memory;
  pool.pitch = layer_bytes;
  pool.page_pitch = page_bytes();
  pool.pages = page_count;
  return pool;
}

int count_state_pages(std::span<const std::size_t> region_bytes, std::size_t layer_bytes, int layers,
                      std::size_t appendix_bytes) {
  std::size_t taken = 0;
  for (const std::size_t bytes : region_bytes) taken += std::max<std::size_t>(1, ceil_div(bytes, layer_bytes));
  return 1 + ceil_div(static_cast<int>(taken), layers) +
         static_cast<int>(ceil_div(appendix_bytes, layer_bytes * layers));
}

void save_state(kernels::Backend& backend, const PagePool& pool, const SlotState& state, std::span<const int> pages) {
  for (const Piece& piece : pieces_of(pool, state, pages)) {
    backend.copy_strided({piece.in_pages, pool.pitch, piece.in_slot, piece.slot_pitch, piece.width, piece.rows});
  }
}

void restore_state(kernels::Backend& backend, const PagePool& pool, const SlotState& state,
                   std::span<const int> pages) {
  for (const Piece& piece : pieces_of(pool, state, pages)) {
    backend.copy_strided({piece.in_slot, piece.slot_pitch, piece.in_pages, pool.pitch, piece.width, piece.rows});
  }
}

}  // namespace tandem::worker
