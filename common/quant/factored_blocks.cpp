#include "common/quant/factored_blocks.hpp"

#include <algorithm>
#include <bit>

#include "common/quant/block_fields.hpp"
#include "common/quant/grids.hpp"

// Each function below takes one block apart. Its comment lists the block's fields with their bytes; d and m are FP16.
namespace tandem {
namespace factored {
namespace {

using namespace block_fields;

/// Four bytes, each under 16, as nibbles.
std::uint16_t gather_nibbles(std::uint32_t bytes) {
  bytes |= bytes >> 4U;
  return static_cast<std::uint16_t>((bytes & 0xFFU) | (bytes >> 8U & 0xFF00U));
}

/// The four values of a run, a byte each, from 64 bytes of which each 32 hold four times 32 values.
std::uint32_t bit_pairs(Bytes pairs, int run) {
  return read<std::uint32_t>(pairs + run / 32 * 32 + run % 8 * 4) >> (run / 8 % 4 * 2) & 0x03030303U;
}

/// Scales and minimums 16, bit pairs 64, d, m.
void q2_k(Bytes b, FactoredBlock& out) {
  out.unit = half_at(b + 80);
  out.offset_unit = -half_at(b + 82);
  for (int g = 0; g < 16; ++g) {
    out.scales[g] = static_cast<std::int8_t>(b[g] & 15);
    out.offsets[g] = b[g] >> 4;
  }
  for (int run = 0; run < 64; ++run) out.indices[run] = gather_nibbles(bit_pairs(b + 16, run));
}

/// Third bits 32, bit pairs 64, 6-bit scales 12, d. Its levels -4 to 3 are codes 4 to 11.
void q3_k(Bytes b, FactoredBlock& out) {
  out.unit = half_at(b + 108);
  for (int g = 0; g < 16; ++g) {
    out.scales[g] =
        static_cast<std::int8_t>(field<4>(b + 96 + g % 8, g / 8) + 16 * field<2>(b + 104 + g % 4, g / 4) - 32);
  }
  for (int run = 0; run < 64; ++run) {
    const std::uint32_t third_bits = read<std::uint32_t>(b + run % 8 * 4) >> (run / 8) & 0x01010101U;
    out.indices[run] = gather_nibbles(0x04040404U + bit_pairs(b + 32, run) + 4 * third_bits);
  }
}

/// The low 7 bits, with their parity as the eighth.
std::uint8_t with_parity(unsigned signs) { return (signs & 127U) | (std::popcount(signs & 127U) & 1U) << 7U; }

std::int8_t odd(unsigned scale) { return static_cast<std::int8_t>(2 * scale + 1); }

/// Of values 32 * `part` on: a word of four 7-bit signs and a scale.
void signs_and_scale(Bytes bytes, int part, FactoredBlock& out) {
  const auto word = read<std::uint32_t>(bytes);
  for (int i = 0; i < 4; ++i) out.signs[4 * part + i] = with_parity(word >> (7 * i));
  out.scales[2 * part] = out.scales[2 * part + 1] = odd(word >> 28U);
}

/// d, then for each 32 values: indices 4, signs and scale 4.
void iq2_xxs(Bytes b, FactoredBlock& out) {
  out.unit = half_at(b) / 8;
  for (int run = 0; run < 32; ++run) out.indices[run] = b[2 + run / 4 * 8 + run % 4];
  for (int part = 0; part < 8; ++part) signs_and_scale(b + 6 + 8 * part, part, out);
}

/// d, 9-bit indices under 7-bit signs 64, scales 8.
void iq2_xs(Bytes b, FactoredBlock& out) {
  out.unit = half_at(b) / 8;
  for (int run = 0; run < 32; ++run) {
    const auto both = read<std::uint16_t>(b + 2 + 2 * run);
    out.indices[run] = both & 511U;
    out.signs[run] = with_parity(both >> 9U);
  }
  for (int g = 0; g < 16; ++g) out.scales[g] = odd(field<4>(b + 66, g));
}

/// d, indices 32, signs 32, high index bits 8, scales 8.
void iq2_s(Bytes b, FactoredBlock& out) {
  out.unit = half_at(b) / 8;
  for (int run = 0; run < 32; ++run) out.indices[run] = b[2 + run] | field<2>(b + 66, run) << 8;
  std::copy_n(b + 34, 32, out.signs.begin());
  for (int g = 0; g < 16; ++g) out.scales[g] = odd(field<4>(b + 74, g));
}

/// d, indices 64, signs and scales 32.
void iq3_xxs(Bytes b, FactoredBlock& out) {
  out.unit = half_at(b) / 4;
  std::copy_n(b + 2, 64, out.indices.begin());
  for (int part = 0; part < 8; ++part) signs_and_scale(b + 66 + 4 * part, part, out);
}

/// d, indices 64, high index bits 8, signs 32, scales 4.
void iq3_s(Bytes b, FactoredBlock& out) {
  out.unit = half_at(b);
  for (int run = 0; run < 64; ++run) out.indices[run] = b[2 + run] | field<1>(b + 66, run) << 8;
  std::copy_n(b + 74, 32, out.signs.begin());
  for (int g = 0; g < 16; ++g) out.scales[g] = odd(field<4>(b + 106, g / 2));
}

// IQ1's levels are -1, 0 and 1, all shifted up or down by an eighth. Bit 11 of an index here says down.

/// d, indices 32, then 16 bits for each 32 values: four times 3 high index bits, a 3-bit scale and the shift's sign.
void iq1_s(Bytes b, FactoredBlock& out) {
  out.unit = half_at(b) / 8;
  for (int run = 0; run < 32; ++run) {
    const unsigned word = read<std::uint16_t>(b + 34 + run / 4 * 2);
    out.indices[run] = b[2 + run] | (word >> (run % 4 * 3) & 7U) << 8U | word >> 15U << 11U;
    out.scales[run / 2] = odd(word >> 12U & 7U);
  }
}

/// Indices 32, nibbles of 3 high index bits and the shift's sign 16, then four times 16 bits: four 3-bit scales and a
/// nibble of d.
void iq1_m(Bytes b, FactoredBlock& out) {
  const auto words = read<std::array<std::uint16_t, 4>>(b + 48);
  Half d{0};
  for (int i = 0; i < 4; ++i) d.bits |= words[i] >> 12U << (4 * i);
  out.unit = to_float(d) / 8;
  for (int run = 0; run < 32; ++run) out.indices[run] = b[run] | field<4>(b + 32, run) << 8;
  for (int g = 0; g < 16; ++g) out.scales[g] = odd(words[g / 4] >> (g % 4 * 3) & 7U);
}

struct Format {
  BlockType type;
  void (*factor)(Bytes, FactoredBlock&);
  Factoring factoring;
  const std::uint16_t* grid = nullptr;
};

using enum BlockType;

constexpr auto kFormats = std::to_array<Format>({
    {kQ2_K, q2_k, {.run_values = 4, .index_bits = 16, .signs = false}},
    {kQ3_K, q3_k, {.run_values = 4, .index_bits = 16, .signs = false}},
    {kIQ3_S, iq3_s, {.run_values = 4, .index_bits = 9}, kIq3SGrid.data()},
    {kIQ3_XXS, iq3_xxs, {.run_values = 4}, kIq3XxsGrid.data()},
    {kIQ2_S, iq2_s, {.index_bits = 10}, kIq2SGrid.data()},
    {kIQ2_XS, iq2_xs, {.index_bits = 9}, kIq2XsGrid.data()},
    {kIQ2_XXS, iq2_xxs, {}, kIq2XxsGrid.data()},
    {kIQ1_M, iq1_m, {.index_bits = 12, .signs = false}, kIq1Grid.data()},
    {kIQ1_S, iq1_s, {.index_bits = 12, .signs = false}, kIq1Grid.data()},
});

std::size_t format_index(BlockType type) { return std::ranges::find(kFormats, type, &Format::type) - kFormats.begin(); }

/// The low `kFields` fields of `kBits` bits, a nibble each.
template <int kBits, int kFields>
std::uint32_t as_nibbles(std::uint32_t fields) {
  std::uint32_t nibbles = 0;
  for (int i = 0; i < kFields; ++i) nibbles |= (fields >> (kBits * i) & ((1U << kBits) - 1)) << (4 * i);
  return nibbles;
}

/// The codes are those of the tables in codes.cpp.
std::uint32_t codes_of(const Format& format, unsigned index) {
  if (format.grid == nullptr) return index;
  if (format.factoring.run_values == 4) return 0x8888U | as_nibbles<3, 4>(format.grid[index]);
  if (format.factoring.signs) return 0x88888888U | as_nibbles<2, 8>(format.grid[index]);
  return (index < 2048 ? 0x66666666U : 0x55555555U) + 2 * as_nibbles<2, 8>(format.grid[index % 2048]);
}

/// Eight nibbles, a byte each.
std::uint64_t as_bytes(std::uint64_t nibbles) {
  nibbles = (nibbles | nibbles << 16U) & 0x0000FFFF0000FFFFU;
  nibbles = (nibbles | nibbles << 8U) & 0x00FF00FF00FF00FFU;
  return (nibbles | nibbles << 4U) & 0x0F0F0F0F0F0F0F0FU;
}

void unpack(const Format& format, const FactoredBlock& block, CodeGroup* out) {
  const auto eight_codes = [&](int i) {
    const std::uint32_t codes =
        format.factoring.run_values == 8
            ? codes_of(format, block.indices[i])
            : codes_of(format, block.indices[2 * i]) | codes_of(format, block.indices[2 * i + 1]) << 16U;
    return as_bytes(codes ^ as_nibbles<1, 8>(block.signs[i]) << 3U);
  };
  for (int g = 0; g < 16; ++g) {
    out[g] = {std::bit_cast<decltype(CodeGroup::codes)>(std::array{eight_codes(2 * g), eight_codes(2 * g + 1)}),
              block.unit * static_cast<float>(block.scales[g]),
              block.offset_unit * static_cast<float>(block.offsets[g])};
  }
}

}  // namespace
}  // namespace factored

std::optional<Factoring> factoring_of(BlockType type) {
  const std::size_t index = factored::format_index(type);
  return index < factored::kFormats.size() ? std::optional(factored::kFormats[index].factoring) : std::nullopt;
}

std::uint32_t run_codes(BlockType type, unsigned index) {
  return factored::codes_of(factored::kFormats.at(factored::format_index(type)), index);
}

void factor_blocks(BlockType type, const std::byte* blocks, std::span<FactoredBlock> out) {
  const factored::Format& format = factored::kFormats.at(factored::format_index(type));
  for (FactoredBlock& block : out) {
    block = {};
    format.factor(reinterpret_cast<block_fields::Bytes>(blocks), block);
    blocks += block_info(type).bytes;
  }
}

void unpack_factored_blocks(BlockType type, const std::byte* blocks, std::span<CodeGroup> groups) {
  const factored::Format& format = factored::kFormats.at(factored::format_index(type));
  for (std::size_t g = 0; g < groups.size(); g += FactoredBlock::kValues / kCodeGroupValues) {
    FactoredBlock block;
    factor_blocks(type, blocks + stored_bytes(type, g * kCodeGroupValues), {&block, 1});
    factored::unpack(format, block, &groups[g]);
  }
}

}  // namespace tandem
