#include "common/quant/planes.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <memory>

#include "common/half.hpp"
#include "common/limits.hpp"

namespace tandem {
namespace {

using enum BlockType;
using Codes = std::span<std::uint8_t>;

/// Moves a run of codes between the bytes of a word and its low bits, by halves, quarters and eighths.
class RunPacker {
 public:
  explicit RunPacker(int bits)
      : bits_(bits),
        halves_(ones(4 * bits)),
        quarters_(ones(2 * bits) * 0x0000'0001'0000'0001U),
        eighths_(ones(bits) * 0x0001'0001'0001'0001U) {}

  [[nodiscard]] std::uint64_t spread(std::uint64_t word) const {
    word = (word & halves_) | (word >> 4 * bits_ & halves_) << 32U;
    word = (word & quarters_) | (word >> 2 * bits_ & quarters_) << 16U;
    return (word & eighths_) | (word >> bits_ & eighths_) << 8U;
  }

  /// Drops each byte's higher bits.
  [[nodiscard]] std::uint64_t gather(std::uint64_t word) const {
    word = (word & eighths_) | (word >> 8U & eighths_) << bits_;
    word = (word & quarters_) | (word >> 16U & quarters_) << 2 * bits_;
    return (word & halves_) | (word >> 32U & halves_) << 4 * bits_;
  }

 private:
  static std::uint64_t ones(int count) { return (std::uint64_t{1} << count) - 1; }

  int bits_;
  std::uint64_t halves_;
  std::uint64_t quarters_;
  std::uint64_t eighths_;
};

/// Writes a block's fields, one after the other.
class BlockWriter {
 public:
  explicit BlockWriter(std::byte* out) : out_(out) {}

  template <typename Field>
  void put(Field field) {
    std::memcpy(out_, &field, sizeof(field));
    out_ += sizeof(field);
  }

  void put_bytes(Codes codes) { out_ = std::ranges::copy(std::as_bytes(codes), out_).out; }

  /// A stream of each code's `kBits` bits from bit `lowest` up.
  template <int kBits>
  void put_bits(Codes codes, int lowest) {
    const RunPacker packer(kBits);
    for (std::size_t i = 0; i < codes.size(); i += kCodeRun, out_ += kBits) {
      std::uint64_t word = 0;
      std::memcpy(&word, &codes[i], kCodeRun);
      word = packer.gather(word >> lowest);
      std::memcpy(out_, &word, kBits);
    }
  }

  /// GGUF's order: the first half of the codes in the low nibbles, and the second in the high ones.
  void put_halves(Codes codes) {
    const std::size_t half = codes.size() / 2;
    for (std::size_t i = 0; i < half; ++i) put(static_cast<std::uint8_t>(codes[i] | codes[half + i] << 4));
  }

 private:
  std::byte* out_;
};

BlockType block_type_for(const Planes& planes, int least_bits) {
  const bool one_group = planes.group >= planes.columns;
  if (planes.coding.kind == CodeKind::kE2M1) {
    if (planes.scale_type == Number::kE4M3 && planes.group == 16 && planes.columns % 64 == 0) return kNVFP4;
    return planes.scale_type == Number::kE8M0 && planes.group == 32 && planes.columns % 32 == 0 ? kMXFP4 : kF32;
  }
  const int shared = planes.coding.kind == CodeKind::kE4M3 ? 128 : 32;  // Values that have one scale in a block.
  if (planes.columns % shared != 0 || (!one_group && planes.group % shared != 0)) return kF32;
  if (planes.coding.kind == CodeKind::kE4M3) return kFP8;
  if (planes.zero && planes.coding.bits <= 4) return kInt4Zero;
  // A code less its zero point takes one more bit.
  const int bits = std::max(least_bits, planes.coding.bits + (planes.zero ? 1 : 0));
  const bool fits_64 = planes.columns % 64 == 0 && planes.group % 64 == 0;
  if (bits == 2 && planes.coding.zero == 1 && planes.scale_type == Number::kF16 && fits_64) return kQ2_0;
  return bits <= 4 ? kInt4 : bits == 5 ? kInt5 : bits == 6 ? kInt6 : bits <= 8 ? kQ8_0 : kF32;
}

class Gatherer {
 public:
  Gatherer(Planes planes, BlockType type) : planes_(std::move(planes)), type_(type) {}

  void write(int row, int first, int count, std::byte* out) const {
    const int start = first / kCodeRun * kCodeRun;
    std::vector<std::uint8_t> codes(round_up(first + count - start, kCodeRun));
    planes_.codes(row, start, codes);
    BlockWriter writer(out);
    const int values = block_info(type_).values;
    for (int column = first; column < first + count; column += values) {
      write_block(row, column / planes_.group, Codes(codes).subspan(column - start, values), writer);
    }
  }

 private:
  void write_block(int row, int group, Codes codes, BlockWriter& out) const {
    if (type_ == kNVFP4 || type_ == kMXFP4) {
      const int groups = static_cast<int>(codes.size()) / planes_.group;
      for (int i = 0; i < groups; ++i) out.put(*planes_.scale(row, group + i));
      for (; !codes.empty(); codes = codes.subspan(planes_.group)) out.put_halves(codes.first(planes_.group));
      return;
    }
    const float scale = read_number(planes_.scale_type, planes_.scale(row, group));
    const int zero = planes_.zero ? planes_.zero(row, group) : planes_.coding.zero;
    const auto move_zero_to = [&](int code) {
      for (std::uint8_t& value : codes) value += code - zero;
    };
    if (type_ == kF32) return out.put((levels_[codes[0]] - static_cast<float>(zero - planes_.coding.zero)) * scale);
    type_ == kQ8_0 || type_ == kQ2_0 ? out.put(to_half(scale)) : out.put(scale);
    switch (type_) {
      case kQ2_0:
        return out.put_bits<2>(codes, 0);
      case kInt4Zero:
        out.put(static_cast<float>(zero));
        return out.put_bits<4>(codes, 0);
      case kInt4:
        move_zero_to(8);
        return out.put_bits<4>(codes, 0);
      case kInt5:
        move_zero_to(16);
        out.put_bits<4>(codes, 0);
        return out.put_bits<1>(codes, 4);
      case kInt6:
        move_zero_to(32);
        out.put_bits<4>(codes, 0);
        return out.put_bits<2>(codes, 4);
      case kQ8_0:
        move_zero_to(0);
        return out.put_bytes(codes);
      default:
        return out.put_bytes(codes);
    }
  }

  Planes planes_;
  BlockType type_;
  Levels levels_ = levels_of(planes_.coding);
};

/// Q8_0 has FP16 scales, so a row's only scale is better kept with the row.
void move_scales_to_rows(Planes& planes) {
  static constexpr float kOne = 1;
  planes.row_scales.resize(planes.rows, 1);
  for (int row = 0; row < planes.rows; ++row) {
    planes.row_scales[row] *= read_number(planes.scale_type, planes.scale(row, 0));
  }
  planes.scale_type = Number::kF32;
  planes.scale = [](int /*row*/, int /*group*/) { return reinterpret_cast<const std::byte*>(&kOne); };
}

template <int kBits>
void unpack_runs(const std::byte* stream, Codes codes) {
  const RunPacker packer(kBits);
  for (std::size_t i = 0; i < codes.size(); i += kCodeRun, stream += kBits) {
    std::uint64_t word = 0;
    std::memcpy(&word, stream, kBits);
    word = packer.spread(word);
    std::memcpy(&codes[i], &word, kCodeRun);
  }
}

}  // namespace

float read_number(Number type, const std::byte* bytes) {
  static const Levels kE4m3 = levels_of({.kind = CodeKind::kE4M3, .bits = 8});
  if (type == Number::kE4M3) return kE4m3[static_cast<int>(*bytes)];
  if (type == Number::kE8M0) return std::ldexp(1.0F, static_cast<int>(*bytes) - 127);
  std::uint32_t bits = 0;
  type == Number::kF32 ? std::memcpy(&bits, bytes, 4) : std::memcpy(&bits, bytes, 2);
  if (type == Number::kF16) return to_float(Half{static_cast<std::uint16_t>(bits)});
  return std::bit_cast<float>(type == Number::kBF16 ? bits << 16U : bits);
}

void unpack_bits(const std::byte* stream, int bits, Codes codes) {
  static constexpr std::array kByBits{unpack_runs<1>, unpack_runs<2>, unpack_runs<3>, unpack_runs<4>,
                                      unpack_runs<5>, unpack_runs<6>, unpack_runs<7>, unpack_runs<8>};
  kByBits[bits - 1](stream, codes);
}

StoredMatrix to_matrix(Planes planes, int least_bits) {
  StoredMatrix matrix{.type = block_type_for(planes, least_bits), .rows = planes.rows, .columns = planes.columns};
  if (matrix.type == kQ8_0 && planes.group >= planes.columns) move_scales_to_rows(planes);
  matrix.row_scales = std::move(planes.row_scales);
  matrix.sources = std::move(planes.sources);
  matrix.source_type = planes.name;
  matrix.writer = std::bind_front(&Gatherer::write, std::make_shared<const Gatherer>(std::move(planes), matrix.type));
  return matrix;
}

}  // namespace tandem
