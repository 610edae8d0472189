#include "common/quant/gpu_bytes.hpp"

#include <doctest/doctest.h>

namespace tandem {
namespace {

TEST_CASE("gpu_bytes: every type of under 4 bits has a compact form, within 10% of its size in the file") {
  constexpr std::size_t kColumns = 1024;
  for (const BlockType type : kBlockTypes) {
    CAPTURE(block_info(type).name);
    const std::size_t stored = stored_bytes(type, kColumns);
    const std::size_t compact = gpu_bytes(type, kColumns, true);
    CHECK(has_compact_form(type) == (stored < kColumns / 2));
    if (has_compact_form(type)) {
      CHECK(10 * (compact + sizeof(float)) <= 11 * stored);  // With the row's scale.
      CHECK(compact < gpu_bytes(type, kColumns));
    } else {
      CHECK(compact == gpu_bytes(type, kColumns));
    }
  }
}

}  // namespace
}  // namespace tandem
