#include "common/quant/codes.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "common/half.hpp"
#include "common/quant/block_fields.hpp"
#include "common/quant/factored_blocks.hpp"

// Each function below unpacks one block. Its comment lists the block's fields with their bytes; d and m are FP16.
namespace tandem {
namespace {

using namespace block_fields;

using Table = std::array<std::int8_t, 16>;

constexpr int kValues = kCodeGroupValues;

/// `code(i)` gives the group's value i.
template <typename Code>
CodeGroup group(float scale, float offset, Code code) {
  CodeGroup result{{}, scale, offset};
  for (int i = 0; i < kValues; ++i) result.codes[i] = static_cast<std::uint8_t>(code(i));
  return result;
}

float e4m3(int byte) {
  if ((byte & 0x7F) == 0x7F) return std::numeric_limits<float>::quiet_NaN();
  return 256 * to_float(Half{static_cast<std::uint16_t>((byte & 0x80) << 8 | (byte & 0x7F) << 7)});
}

// ---- Integers and tables with four bits or more. ----

/// 32 values in 16 bytes: all low nibbles, then all high ones. Bit i of `fifth_bits` belongs to value i.
void nibble_halves(Bytes nibbles, std::uint32_t fifth_bits, float scale, float offset, CodeGroup* out) {
  for (int g = 0; g < 2; ++g) {
    out[g] = group(scale, offset, [&](int i) { return (nibbles[i] >> (4 * g)) & 15; });
    if (fifth_bits == 0) continue;
    for (int i = 0; i < kValues; ++i) out[g].codes[i] |= (fifth_bits >> (g * kValues + i) & 1U) << 4U;
  }
}

/// d, nibbles 16. IQ4_NL is laid out alike.
void q4_0(Bytes b, CodeGroup* out) { nibble_halves(b + 2, 0, half_at(b), 0, out); }
/// d, m, nibbles 16.
void q4_1(Bytes b, CodeGroup* out) { nibble_halves(b + 4, 0, half_at(b), half_at(b + 2), out); }
/// d, fifth bits 4, nibbles 16.
void q5_0(Bytes b, CodeGroup* out) { nibble_halves(b + 6, read<std::uint32_t>(b + 2), half_at(b), 0, out); }
/// d, m, fifth bits 4, nibbles 16.
void q5_1(Bytes b, CodeGroup* out) {
  nibble_halves(b + 8, read<std::uint32_t>(b + 4), half_at(b), half_at(b + 2), out);
}

/// d, high scale bits 2, low scale bits 4, nibbles 128.
void iq4_xs(Bytes b, CodeGroup* out) {
  for (int j = 0; j < 8; ++j) {
    const int scale = field<4>(b + 4, j) + 16 * field<2>(b + 2, j) - 32;
    nibble_halves(b + 8 + 16 * j, 0, half_at(b) * static_cast<float>(scale), 0, out + 2 * j);
  }
}

/// Exponent 1, nibbles 16.
void mxfp4(Bytes b, CodeGroup* out) { nibble_halves(b + 1, 0, std::ldexp(1.0F, b[0] - 127), 0, out); }

/// Unsigned E4M3 scales 4, nibbles 32. A scale that would be NaN is 0.
void nvfp4(Bytes b, CodeGroup* out) {
  for (int g = 0; g < 4; ++g) {
    const int scale = b[g] & 0x7F;
    constexpr std::uint64_t kLowNibbles = 0x0F0F0F0F0F0F0F0FU;
    const auto nibbles = read<std::uint64_t>(b + 4 + 8 * g);
    const std::array<std::uint64_t, 2> codes{nibbles & kLowNibbles, nibbles >> 4U & kLowNibbles};
    out[g] = {std::bit_cast<decltype(CodeGroup::codes)>(codes), scale == 0x7F ? 0 : e4m3(scale), 0};
  }
}

/// 32 values: a stream of nibbles, then one of their `kHighBits` high bits.
template <int kHighBits>
void nibble_stream(Bytes nibbles, float scale, float offset, CodeGroup* out) {
  for (int g = 0; g < 2; ++g) {
    out[g] = group(scale, offset, [&](int i) {
      const int low = field<4>(nibbles + 8 * g, i);
      if constexpr (kHighBits > 0) return low | field<kHighBits>(nibbles + 16 + 2 * kHighBits * g, i) << 4;
      return low;
    });
  }
}

template <int kBits>
void integers(Bytes b, CodeGroup* out) {
  nibble_stream<kBits - 4>(b + 4, read<float>(b), 0, out);
}

/// Zeros lie near 8, so an offset from there is small and loses next to nothing as FP16.
void int4_zero(Bytes b, CodeGroup* out) {
  nibble_stream<0>(b + 8, read<float>(b), read<float>(b) * (8 - read<float>(b + 4)), out);
}

void fp8(Bytes b, CodeGroup* out) {
  for (int g = 0; g < 8; ++g) out[g] = {read<decltype(CodeGroup::codes)>(b + 4 + kValues * g), read<float>(b), 0};
}

// ---- One or two bits. ----

/// Value i of group g, in 64 bytes of which each run of 32 holds four runs of 32 values.
int bit_pair(Bytes pairs, int g, int i) { return pairs[g / 8 * 32 + g % 2 * kValues + i] >> (g / 2 % 4 * 2) & 3; }

/// Bit pairs 64, d.
void tq2_0(Bytes b, CodeGroup* out) {
  for (int g = 0; g < 16; ++g) out[g] = group(half_at(b + 64), 0, [&](int i) { return bit_pair(b, g, i); });
}

/// d, then a stream of bit pairs.
template <int kGroups>
void pair_stream(Bytes b, CodeGroup* out) {
  for (int g = 0; g < kGroups; ++g) out[g] = group(half_at(b), 0, [&](int i) { return field<2>(b + 2 + 4 * g, i); });
}

/// d, then a stream of bits. Its two levels are the outer ones of the ternary coding.
void q1_0(Bytes b, CodeGroup* out) {
  for (int g = 0; g < 8; ++g) out[g] = group(half_at(b), 0, [&](int i) { return 2 * field<1>(b + 2 + 2 * g, i); });
}

/// Three runs of bytes, then d. A byte is a base-3 fraction of five digits, or four in the last run. A run's first
/// digits come first, then its second ones.
template <int kGroups>
void trits(Bytes b, CodeGroup* out) {
  std::array<std::uint8_t, kGroups * kValues> codes;
  std::uint8_t* next = codes.data();
  for (const auto& [width, digits] : {std::pair{2 * kGroups, 5}, {kGroups, 5}, {kGroups / 4, 4}}) {
    for (int digit = 0, power = 1; digit < digits; ++digit, power *= 3) {
      for (int i = 0; i < width; ++i) *next++ = static_cast<std::uint8_t>((b[i] * power & 255) * 3 >> 8);
    }
    b += width;
  }
  for (int g = 0; g < kGroups; ++g) out[g] = group(half_at(b), 0, [&](int i) { return codes[g * kValues + i]; });
}

// ---- The types. ----

/// The table in which code i is -magnitudes[i], and code 8 + i is +magnitudes[i].
constexpr Table signed_table(const std::array<std::int8_t, 8>& magnitudes) {
  Table table{};
  for (int i = 0; i < 8; ++i) {
    table[i] = static_cast<std::int8_t>(-magnitudes[i]);
    table[8 + i] = magnitudes[i];
  }
  return table;
}

/// IQ1's levels are -1, 0 and 1, all shifted up or down by an eighth. These are in eighths: code 5 + 2 * i is grid
/// value i shifted down, and the code after it is that value shifted up.
constexpr Table kIq1Table{0, 0, 0, 0, 0, -9, -7, -1, 1, 7, 9};

struct Format {
  BlockType type;
  void (*unpack)(Bytes, CodeGroup*);  ///< Null if the type has a Factoring.
  Coding coding;
};

constexpr Table kLinearTable{-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7};
constexpr Table kIq4Table{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
constexpr Table kIq2Table = signed_table({8, 25, 43});
constexpr Coding kTernary{.bits = 2, .zero = 1};

using enum BlockType;
using enum CodeKind;

constexpr auto kFormats = std::to_array<Format>({
    {kQ4_0, q4_0, {.zero = 8}},
    {kQ4_1, q4_1, {.offsets = true}},
    {kQ5_0, q5_0, {.bits = 5, .zero = 16}},
    {kQ5_1, q5_1, {.bits = 5, .offsets = true}},
    {kQ2_K, nullptr, {.bits = 2, .short_groups = true, .offsets = true}},
    {kQ3_K, nullptr, {.kind = kTable, .short_groups = true, .table = kLinearTable}},
    {kIQ4_NL, q4_0, {.kind = kTable, .table = kIq4Table}},
    {kIQ4_XS, iq4_xs, {.kind = kTable, .table = kIq4Table}},
    {kIQ3_S, nullptr, {.kind = kTable, .table = signed_table({1, 3, 5, 7, 9, 11, 13, 15})}},
    {kIQ3_XXS, nullptr, {.kind = kTable, .table = signed_table({4, 12, 20, 28, 36, 44, 52, 62})}},
    {kIQ2_S, nullptr, {.kind = kTable, .short_groups = true, .table = kIq2Table}},
    {kIQ2_XS, nullptr, {.kind = kTable, .short_groups = true, .table = kIq2Table}},
    {kIQ2_XXS, nullptr, {.kind = kTable, .table = kIq2Table}},
    {kIQ1_M, nullptr, {.kind = kTable, .short_groups = true, .table = kIq1Table}},
    {kIQ1_S, nullptr, {.kind = kTable, .table = kIq1Table}},
    {kMXFP4, mxfp4, {.kind = kE2M1}},
    {kNVFP4, nvfp4, {.kind = kE2M1, .short_groups = true}},
    {kTQ1_0, trits<16>, kTernary},
    {kTQ2_0, tq2_0, kTernary},
    {kQ2_0, pair_stream<4>, kTernary},
    {kPQ2_0, pair_stream<8>, kTernary},
    {kPTQ1_0, trits<8>, kTernary},
    {kQ1_0, q1_0, kTernary},
    {kInt4, integers<4>, {.zero = 8}},
    {kInt4Zero, int4_zero, {.zero = 8, .offsets = true}},
    {kInt5, integers<5>, {.bits = 5, .zero = 16}},
    {kInt6, integers<6>, {.bits = 6, .zero = 32}},
    {kFP8, fp8, {.kind = kE4M3, .bits = 8}},
});

std::size_t format_index(BlockType type) { return std::ranges::find(kFormats, type, &Format::type) - kFormats.begin(); }

}  // namespace

Levels levels_of(const Coding& coding) {
  constexpr std::array<float, 8> kE2m1{0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
  Levels levels{};
  for (int code = 0; code < 1 << coding.bits; ++code) {
    levels[code] = coding.kind == kInteger ? static_cast<float>(code - coding.zero)
                   : coding.kind == kTable ? static_cast<float>(coding.table[code])
                   : coding.kind == kE2M1  ? (code < 8 ? kE2m1[code] : -kE2m1[code - 8])
                                           : e4m3(code);
  }
  return levels;
}

std::optional<Coding> coding_of(BlockType type) {
  const std::size_t index = format_index(type);
  return index < kFormats.size() ? std::optional(kFormats[index].coding) : std::nullopt;
}

void unpack_blocks(BlockType type, const std::byte* blocks, std::span<CodeGroup> groups) {
  const BlockInfo info = block_info(type);
  const Format& format = kFormats.at(format_index(type));
  if (format.unpack == nullptr) return unpack_factored_blocks(type, blocks, groups);
  for (std::size_t g = 0; g < groups.size(); g += info.values / kValues, blocks += info.bytes) {
    format.unpack(reinterpret_cast<Bytes>(blocks), &groups[g]);
  }
}

void decode_coded_blocks(BlockType type, const std::byte* blocks, std::span<float> values) {
  static const auto kLevels = [] {
    std::array<Levels, kFormats.size()> all{};
    for (std::size_t i = 0; i < all.size(); ++i) all[i] = levels_of(kFormats[i].coding);
    return all;
  }();
  const Levels& levels = kLevels.at(format_index(type));
  std::array<CodeGroup, 64> buffer;
  for (std::size_t first = 0; first < values.size(); first += buffer.size() * kValues) {
    const std::span groups(buffer.data(), std::min(buffer.size(), (values.size() - first) / kValues));
    unpack_blocks(type, blocks + stored_bytes(type, first), groups);
    float* __restrict out = &values[first];
    for (const CodeGroup& from : groups) {
      for (const std::uint8_t code : from.codes) *out++ = from.scale * levels[code] + from.offset;
    }
  }
}

}  // namespace tandem
