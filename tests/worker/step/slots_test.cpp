#include "worker/step/slots.hpp"

#include "tests/common/formats/files.hpp"
#include "tests/worker/step/small_rank.hpp"

namespace tandem::worker {
namespace {

struct OpenSlots : SmallRank {
  OpenSlots() {
    slots.open({.slot = 0});
    slots.open({.slot = 1});
  }

  std::vector<int> table(int slot, int count) const {
    return {buffers.page_table(slot), buffers.page_table(slot) + count};
  }

  Drafter drafter;
  Slots slots{*backend, shape, buffers, drafter};
};

TEST_CASE_FIXTURE(OpenSlots, "opening a slot forgets its last sequence, and leaves the others alone") {
  for (const int slot : {0, 1}) {
    slots.extend(slot, std::vector{slot}, 10);
    slots[slot].length = 10;
    std::ranges::fill(buffers.recurrent_memory(slot), std::byte{7});
  }
  slots.open({.slot = 0, .generated = {3, 5, 3}});
  CHECK(slots[0].length == 0);
  CHECK(slots[0].pages.empty());
  CHECK(std::ranges::count(buffers.recurrent_memory(0), std::byte{7}) == 0);
  CHECK(std::vector(buffers.token_counts, buffers.token_counts + 6) == std::vector{0, 0, 0, 2, 0, 1});
  CHECK(slots[1].length == 10);
  CHECK(std::ranges::count(buffers.recurrent_memory(1), std::byte{0}) == 0);
}

TEST_CASE_FIXTURE(OpenSlots, "kernels see a window's pages without gaps, and its tokens at their true positions") {
  slots.extend(1, std::vector{4, 2}, 100);
  slots.extend(1, std::vector{9, 7}, 256);
  CHECK(table(1, 4) == std::vector{4, 2, 9, 7});
  slots[1].length = 250;
  slots.repage(1, std::vector{4, 7}, 2);
  CHECK(table(1, 2) == std::vector{4, 7});
  const kernels::SequenceRows rows = slots.rows_at(1, 250, 3);
  CHECK(rows.position == 250 - 2 * kPageTokens);
  CHECK(rows.position + rows.rope_offset == 250);
  CHECK(slots.state(1).partial_page == host.pool(proto::Tier::kGpu).at(7));
}

TEST_CASE_FIXTURE(OpenSlots, "a slot's state passes through either tier into another slot") {
  slots.extend(0, std::vector{0}, 10);
  slots.extend(1, std::vector{1}, 10);
  slots[0].length = slots[1].length = 10;
  const std::array sizes{std::size_t{0}, shape.recurrent_bytes()};
  const PagePool& gpu = host.pool(proto::Tier::kGpu);
  std::vector<int> state_pages(count_state_pages(sizes, gpu.layer_bytes, gpu.layers));
  std::iota(state_pages.rbegin(), state_pages.rend(), 2);
  int value = 1;
  for (const proto::Tier tier : {proto::Tier::kGpu, proto::Tier::kHost}) {
    for (std::byte& each : buffers.recurrent_memory(0)) each = static_cast<std::byte>(++value % 251);
    const std::vector<std::byte> partial_page = fill(0, value % 251);
    save_state(*backend, host.pool(tier), slots.state(0), state_pages);
    restore_state(*backend, host.pool(tier), slots.state(1), state_pages);
    CHECK(std::ranges::equal(buffers.recurrent_memory(0), buffers.recurrent_memory(1)));
    CHECK(read(proto::Tier::kGpu, 1) == partial_page);
  }
  state_pages.pop_back();
  check_error([&] { save_state(*backend, gpu, slots.state(0), state_pages); }, "fit its pages");
}

TEST_CASE_FIXTURE(OpenSlots, "no index that is out of range reaches a kernel") {
  check_error([&] { slots.open({.slot = 2}); }, "slot must exist");
  check_error([&] { return slots[-1].length; }, "must be open");
  check_error([&] { slots.open({.bias = {{27, 1}}}); }, "bias");
  check_error([&] { slots.open({.generated = {27}}); }, "vocabulary");
  check_error([&] { slots.extend(0, std::vector{kPages}, 1); }, "pages must exist");
  check_error([&] { slots.extend(0, std::vector{1}, kPageTokens + 1); }, "hold its tokens");
  check_error([&] { slots.extend(0, std::vector<int>(17), 1); }, "model's context");
  check_error([&] { slots.repage(0, std::vector{1}, 1); }, "first page and its last");
  check_error([&] { slots.upload_mask(0, proto::TokenMask(8)); }, "cover the vocabulary");
  check_error([&] { slots.set_rope_offset(0, -11, 10); }, "rotary position");
  CHECK(slots[0].pages.empty());
}

}  // namespace
}  // namespace tandem::worker
