#include "common/quant/factored_blocks.hpp"
#include "common/quant/gpu_bytes.hpp"
#include "kernels/cuda/compact_weights.hpp"

namespace tandem::kernels::cuda {
namespace {

constexpr int kRecordRows = 32;

std::uint32_t biased_level(const Coding& coding, unsigned code) { return 128 + coding.table[code]; }

/// A selector is the low three bits of a code from 4 to 11. Where there are signs, selectors 4 to 7 negate 0 to 3.
void set_levels(Alphabet& alphabet, const Coding& coding) {
  for (unsigned i = 0; i < 4; ++i) {
    alphabet.levels[0] |= biased_level(coding, 8 + i) << (8 * i);
    alphabet.levels[1] |= biased_level(coding, alphabet.signs ? i : 4 + i) << (8 * i);
  }
}

/// An entry of NarrowGridEncoding's grid, whose index has three signs in the middle.
std::uint32_t four_levels(BlockType type, const Coding& coding, unsigned index) {
  const std::uint32_t codes = run_codes(type, (index & 255U) | index >> 11U << 8U);
  const unsigned signs = index >> 8U & 7U;
  std::uint32_t levels = 0;
  for (unsigned i = 0; i < 4; ++i)
    levels |= biased_level(coding, (codes >> (4 * i) & 15U) ^ (signs >> i & 1U) << 3U) << (8 * i);
  return levels;
}

}  // namespace

Segment make_compact_segment(const SourceRow& first, int first_row, int columns) {
  Segment segment{first.type, first_row, 0, columns, first.input};
  segment.compact = true;
  segment.record_bytes = static_cast<int>(gpu_bytes(first.type, std::size_t{kRecordRows} * kColumnMultiple, true));
  segment.row_records = columns / kColumnMultiple;
  Alphabet& alphabet = segment.alphabet;
  if (const std::optional<Factoring> factoring = factoring_of(first.type)) {
    const Coding coding = coding_of(first.type).value();
    alphabet.extended = coding.short_groups;
    alphabet.signs = factoring->signs;
    alphabet.high_bits = factoring->has_grid() ? factoring->index_bits - 8 : 0;
    set_levels(alphabet, coding);
  } else {
    alphabet.extended = block_info(first.type).values < kColumnMultiple / 2;
  }
  return segment;
}

std::vector<std::uint32_t> grid_words(BlockType type) {
  const std::optional<Factoring> factoring = factoring_of(type);
  if (!factoring || !factoring->has_grid()) return {};
  const Coding coding = coding_of(type).value();
  const bool is_narrow = factoring->run_values == 4;
  std::vector<std::uint32_t> words(std::size_t{is_narrow ? 8U : 1U} << factoring->index_bits);
  for (unsigned i = 0; i < words.size(); ++i) {
    words[i] = is_narrow ? four_levels(type, coding, i) : run_codes(type, i) & 0x77777777U;
  }
  return words;
}

}  // namespace tandem::kernels::cuda
