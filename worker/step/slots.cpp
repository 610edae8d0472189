#include "worker/step/slots.hpp"

#include <algorithm>
#include <cmath>

#include "worker/draft/drafter.hpp"

namespace tandem::worker {

Slots::Slots(kernels::Backend& backend, const ShardShape& shape, const Buffers& buffers, const Drafter& drafter)
    : backend_(backend), shape_(shape), buffers_(buffers), drafter_(drafter), slots_(buffers.capacity.slots) {}

Slot& Slots::operator[](int index) {
  require(index >= 0 && index < std::ssize(slots_) && slots_[index].open, "the slot must be open");
  return slots_[index];
}

SlotState Slots::state(int index) {
  const Slot& slot = (*this)[index];
  const PagePool pool(buffers_, shape_.kv_layers);
  const int last_page = slot.length / kPageTokens - slot.skipped_pages;
  auto* drafter_region = static_cast<std::byte*>(drafter_.checkpoint_region(index, slot));
  return {.regions = {{drafter_region, drafter_.checkpoint_bytes()}, buffers_.recurrent_memory(index)},
          .partial_page = slot.length % kPageTokens == 0 ? nullptr : pool.at(slot.pages[last_page]),
          .layer_pitch = pool.pitch,
          .appendix = {static_cast<std::byte*>(drafter_.appendix(index)), drafter_.appendix_bytes()}};
}

void Slots::open(const proto::Open& command) {
  require(command.top_logprobs >= 0 && command.top_logprobs <= kMaxTopLogprobs, "top_logprobs must be in range");
  require(command.sampling.is_valid(), "sampling settings must be in range");
  require_tokens(command.generated);
  for (const proto::TokenBias& each : command.bias) {
    require(each.token >= 0 && each.token < shape_.vocab_size && std::isfinite(each.bias), "a bias must be in range");
  }
  require(command.slot >= 0 && command.slot < std::ssize(slots_), "the slot must exist");
  Slot& slot = slots_[command.slot] = {};
  slot.open = true;
  slot.sampling = command.sampling;
  slot.top_logprobs = command.top_logprobs;
  slot.biased = !command.bias.empty();
  SlotState fresh = state(command.slot);
  fresh.regions.push_back(fresh.appendix);
  for (const std::span<std::byte> region : fresh.regions) {
    if (!region.empty()) backend_.zero(region.data(), region.size());
  }
  backend_.zero(buffers_.token_counts + std::ptrdiff_t{command.slot} * buffers_.vocab_rows,
                sizeof(int) * buffers_.vocab_rows);
  if (slot.biased) {
    std::vector<float> biases(buffers_.vocab_rows);
    for (const auto& [token, bias] : command.bias) biases[token] = bias;
    backend_.upload(buffers_.biases + command.slot * biases.size(), biases.data(), std::span(biases).size_bytes());
  }
  if (command.generated.empty()) return;
  std::vector<int> counts(buffers_.vocab_rows);
  for (const int token : command.generated) ++counts[token];
  backend_.upload(buffers_.token_counts + command.slot * counts.size(), counts.data(), std::span(counts).size_bytes());
}

bool Slots::upload_mask(int index, const proto::TokenMask& mask) {
  if (mask.empty()) return false;
  require(mask.size() == sizeof(std::uint32_t) * ceil_div(shape_.vocab_size, 32), "a mask must cover the vocabulary");
  backend_.upload(buffers_.masks + std::ptrdiff_t{index} * buffers_.mask_words, mask.data(), mask.size());
  return true;
}

void Slots::require_tokens(std::span<const int> tokens) const {
  require(std::ranges::all_of(tokens, [&](int token) { return token >= 0 && token < shape_.vocab_size; }),
          "tokens must be in the vocabulary");
}

void Slots::set_rope_offset(int index, int offset, int position) {
  require(offset <= 0 && offset >= -position, "a rotary position must be from 0 to its token's index");
  (*this)[index].rope_offset = offset;
}

kernels::SequenceRows Slots::rows_at(int index, int position, int rows) {
  const Slot& slot = (*this)[index];
  const int skipped = slot.skipped_pages * kPageTokens;
  return {index, position - skipped, rows, 0, slot.rope_offset + skipped};
}

void Slots::repage(int index, std::span<const int> pages, int skipped_pages) {
  Slot& slot = (*this)[index];
  require(skipped_pages == 0 || (skipped_pages > 0 && skipped_pages < slot.length / kPageTokens),
          "a window must keep a sequence's first page and its last");
  slot.pages.clear();
  slot.skipped_pages = skipped_pages;
  extend(index, pages, slot.length + 1);
}

void Slots::extend(int index, std::span<const int> pages, int tokens) {
  Slot& slot = (*this)[index];
  const auto total = slot.skipped_pages + std::ssize(slot.pages) + std::ssize(pages);
  require(std::ranges::all_of(pages, [&](int page) { return page >= 0 && page < buffers_.capacity.pages; }),
          "pages must exist");
  require(total <= ceil_div(shape_.model.max_positions, kPageTokens), "a sequence must fit the model's context");
  require(tokens <= total * kPageTokens, "a sequence's pages must hold its tokens");
  if (pages.empty()) return;
  backend_.upload(buffers_.page_table(index) + slot.pages.size(), pages.data(), pages.size_bytes());
  slot.pages.insert(slot.pages.end(), pages.begin(), pages.end());
}

}  // namespace tandem::worker
