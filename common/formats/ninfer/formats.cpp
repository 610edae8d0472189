#include "common/formats/ninfer/formats.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstring>
#include <optional>

#include "common/error.hpp"
#include "common/formats/checks.hpp"
#include "common/limits.hpp"
#include "common/model/rows.hpp"
#include "common/quant/planes.hpp"

namespace tandem::ninfer {
namespace {

using Bytes = std::span<const std::byte>;
using Codes = std::span<std::uint8_t>;

constexpr std::uint64_t kPlaneAlignment = 256;

/// Versions differ in a name's case and punctuation.
std::string bare(std::string_view name) {
  std::string letters;
  for (const unsigned char letter : name) {
    if (std::isalnum(letter) != 0) letters += static_cast<char>(std::tolower(letter));
  }
  return letters;
}

bool has_format(const Object& object, std::string_view name, std::string_view older_name = {}) {
  return bare(object.format) == bare(name) || (!older_name.empty() && object.format == older_name);
}

struct IntegerFormat {
  std::string_view name;
  std::string_view older_name;
  int bits;
  int group;
  bool is_signed = true;  ///< Two's complement. Otherwise the code is the level plus 1.
};

constexpr auto kIntegerFormats = std::to_array<IntegerFormat>({
    {"q4_g64_fp16", "Q4G64_F16S", 4, 64},
    {"q5_g64_fp16", "Q5G64_F16S", 5, 64},
    {"q6_g64_fp16", "Q6G64_F16S", 6, 64},
    {"q8_g32_fp16", "W8G32_F16S", 8, 32},
    {"t2_g128_fp16", "T2G128_F16S", 2, 128},
    {"q2_g64_fp16", "", 2, 64, false},
});

const IntegerFormat* integer_format(const Object& object) {
  const auto matches = [&](const IntegerFormat& format) { return has_format(object, format.name, format.older_name); };
  const auto* const found = std::ranges::find_if(kIntegerFormats, matches);
  return found != kIntegerFormats.end() ? found : nullptr;
}

std::optional<BlockType> float_type(const Object& object) {
  if (has_format(object, "bf16")) return BlockType::kBF16;
  if (has_format(object, "fp16")) return BlockType::kF16;
  return has_format(object, "fp32") ? std::optional(BlockType::kF32) : std::nullopt;
}

std::uint64_t element_count(const Binding& binding) {
  constexpr std::uint64_t kMoreThanAnyTensor = std::uint64_t{1} << 62U;
  std::uint64_t count = 0;
  for (const Range& range : binding) count = std::min(kMoreThanAnyTensor, count + (range.end - range.begin));
  return count;
}

/// The bytes of a tensor that must have the given layout and size.
Bytes payload(const Container& container, const Object& object, std::string_view layout, std::uint64_t bytes) {
  if (bare(object.layout) != bare(layout)) {
    throw_unknown_type(container.path(), object.id, object.format + " in the layout " + object.layout);
  }
  if (object.bytes != bytes) {
    throw_damaged(container.path(), "the size of tensor " + object.id + " does not fit its shape");
  }
  return container.bytes(object);
}

/// A range of an unquantized tensor.
Bytes plain_bytes(const Container& container, const Range& range, std::uint64_t element_bytes) {
  return payload(container, *range.object, "contiguous_le_v1", range.object->elements() * element_bytes)
      .subspan(range.begin * element_bytes, (range.end - range.begin) * element_bytes);
}

/// Some whole rows of one tensor.
class RowRange {
 public:
  RowRange(const Container& container, const std::string& name, const Range& range)
      : container_(container),
        range_(range),
        object_(*range.object),
        columns_(object_.columns),
        first_(range.begin / columns_),
        rows_(static_cast<int>(range.end / columns_ - first_)) {
    if (range.begin % columns_ != 0 || range.end % columns_ != 0) fail(name + " takes a part of a row");
  }

  [[nodiscard]] StoredMatrix read(int least_bits) const {
    if (const IntegerFormat* format = integer_format(object_)) return to_matrix(row_split(*format), least_bits);
    if (has_format(object_, "nvfp4")) return to_matrix(nvfp4());
    if (has_format(object_, "fp8_e4m3fn_row_bf16", "FP8_E4M3FN_ROW_BF16S")) return to_matrix(row_fp8());
    if (keeps_gguf_columns(object_)) return described_blocks();
    if (const auto type = float_type(object_)) {
      return in_place(*type, plain_bytes(container_, range_, block_info(*type).bytes).data());
    }
    for (const BlockType type : kBlockTypes) {
      const BlockInfo info = block_info(type);
      if (info.gguf_id < 0 || !has_format(object_, "gguf_" + std::string(info.name))) continue;
      const std::uint64_t row_bytes = block_row_bytes(type);
      return in_place(type, own_rows(all_bytes("gguf_blocks_v1", object_.rows * row_bytes), row_bytes).data());
    }
    throw_unknown_type(container_.path(), object_.id, object_.format.empty() ? "a resource" : object_.format);
  }

 private:
  [[noreturn]] void fail(const std::string& problem) const { throw_damaged(container_.path(), problem); }

  [[nodiscard]] Bytes all_bytes(std::string_view layout, std::uint64_t bytes) const {
    return payload(container_, object_, layout, bytes);
  }

  /// This range's part of a plane.
  [[nodiscard]] Bytes own_rows(Bytes plane, std::uint64_t row_bytes) const {
    return plane.subspan(first_ * row_bytes, rows_ * row_bytes);
  }

  [[nodiscard]] std::uint64_t plane_bytes(std::uint64_t row_bytes) const {
    return round_up(object_.rows * row_bytes, kPlaneAlignment);
  }

  [[nodiscard]] std::uint64_t block_row_bytes(BlockType type) const {
    if (columns_ % block_info(type).values != 0) fail("the rows of tensor " + object_.id + " are not whole blocks");
    return stored_bytes(type, columns_);
  }

  [[nodiscard]] StoredMatrix in_place(BlockType type, const std::byte* data) const {
    return {.type = type, .rows = rows_, .columns = object_.columns, .data = data};
  }

  /// With the codes of a plane in which each row has `row_bytes`.
  [[nodiscard]] Planes planes(std::string name, Coding coding, Bytes plane, std::uint64_t row_bytes) const {
    const Bytes own = own_rows(plane, row_bytes);
    const auto codes = [own, row_bytes, bits = coding.bits](int row, int first, Codes out) {
      unpack_bits(&own[row * row_bytes + std::uint64_t{1} * first / kCodeRun * bits], bits, out);
    };
    return {.name = std::move(name),
            .rows = rows_,
            .columns = object_.columns,
            .coding = coding,
            .codes = codes,
            .sources = {own}};
  }

  /// Planes of low bits, high bits and FP16 scales, for rows that are padded to 128 columns.
  [[nodiscard]] Planes row_split(const IntegerFormat& format) const {
    const std::uint64_t padded = round_up<std::uint64_t>(columns_, 128);
    const int high_bits = format.bits == 5 || format.bits == 6 ? format.bits - 4 : 0;
    const std::uint64_t low_row = padded / kCodeRun * (format.bits - high_bits);
    const std::uint64_t high_row = padded / kCodeRun * high_bits;
    const std::uint64_t scale_row = padded / format.group * 2;
    const std::uint64_t scales_at = plane_bytes(low_row) + plane_bytes(high_row);
    const Bytes all = all_bytes("row_split_k128_v1", scales_at + object_.rows * scale_row);
    const Bytes high = own_rows(all.subspan(plane_bytes(low_row)), high_row);
    const Bytes scales = own_rows(all.subspan(scales_at), scale_row);

    const std::string name(format.name.substr(0, format.name.rfind('_')));
    Planes result = planes(name, {.bits = format.bits - high_bits}, all, low_row);
    result.coding = {.bits = format.bits, .zero = format.bits == 2 ? 1 : 1 << (format.bits - 1)};
    const int bias = format.is_signed ? result.coding.zero : 0;
    const int mask = (1 << format.bits) - 1;
    result.codes = [=, low = std::move(result.codes)](int row, int first, Codes codes) {
      low(row, first, codes);
      std::vector<std::uint8_t> upper(codes.size());
      if (high_bits > 0) {
        unpack_bits(&high[row * high_row + std::uint64_t{1} * first / kCodeRun * high_bits], high_bits, upper);
      }
      std::ranges::transform(codes, upper, codes.begin(),
                             [=](int code, int top) { return ((code | top << 4) + bias) & mask; });
    };
    result.group = format.group;
    result.scale = [scales, scale_row](int row, int group) {
      return &scales[row * scale_row + std::size_t{2} * group];
    };
    result.sources.insert(result.sources.end(), {high, scales});
    return result;
  }

  /// Planes of codes and of E4M3 scales, then FP32 divisors. The scales come in tiles of 128 rows by 4 groups.
  [[nodiscard]] Planes nvfp4() const {
    constexpr std::uint64_t kTileRows = 128;
    if (object_.rows % kTileRows != 0 || columns_ % 64 != 0 || object_.divisors < 1 ||
        object_.rows % object_.divisors != 0) {
      fail("tensor " + object_.id + " has a shape that NVFP4 cannot have");
    }
    const std::uint64_t groups = columns_ / 16;
    const std::uint64_t divisors_at = plane_bytes(columns_ / 2) + object_.rows * groups;
    const Bytes all = all_bytes("block_scale_k16_m128x4_v1", divisors_at + sizeof(float) * object_.divisors);
    const Bytes scales = all.subspan(plane_bytes(columns_ / 2));

    Planes result = planes("NVFP4", {.kind = CodeKind::kE2M1}, all, columns_ / 2);
    result.group = 16;
    result.scale_type = Number::kE4M3;
    result.scale = [scales, groups, first = first_](int own_row, std::uint64_t group) {
      const std::uint64_t row = first + own_row;
      return &scales[row / kTileRows * kTileRows * groups + group / 4 * 512 + row % 32 * 16 + row % kTileRows / 32 * 4 +
                     group % 4];
    };
    for (std::uint64_t row = first_; row < first_ + rows_; ++row) {
      const std::uint64_t index = row / (object_.rows / object_.divisors);
      result.row_scales.push_back(1 / read_number(Number::kF32, &all[divisors_at + sizeof(float) * index]));
    }
    const std::uint64_t first_tile = first_ / kTileRows * kTileRows;
    result.sources.push_back(
        scales.subspan(first_tile * groups, (round_up(first_ + rows_, kTileRows) - first_tile) * groups));
    result.sources.push_back(all.subspan(divisors_at));
    return result;
  }

  /// A plane of E4M3 values, and a BF16 scale for each row.
  [[nodiscard]] Planes row_fp8() const {
    if (columns_ % kCodeRun != 0) fail("the rows of tensor " + object_.id + " are not whole blocks");
    const Bytes all = all_bytes("row_scale_v1", plane_bytes(columns_) + std::uint64_t{2} * object_.rows);
    const Bytes scales = own_rows(all.subspan(plane_bytes(columns_)), 2);
    Planes result = planes("FP8", {.kind = CodeKind::kE4M3, .bits = 8}, all, columns_);
    result.group = object_.columns;
    result.scale_type = Number::kBF16;
    result.scale = [scales](int row, int /*group*/) { return &scales[std::size_t{2} * row]; };
    result.sources.push_back(scales);
    return result;
  }

  /// A u64 for each row, which is twice its offset among the blocks, plus 0 for Q4_K or 1 for Q6_K; then the blocks.
  [[nodiscard]] StoredMatrix described_blocks() const {
    const Bytes all = all_bytes("ggml-k256-v1", std::max(object_.bytes, plane_bytes(sizeof(std::uint64_t))));
    const Bytes blocks = all.subspan(plane_bytes(sizeof(std::uint64_t)));
    std::vector<StoredMatrix> runs;
    for (std::uint64_t row = first_; row < first_ + rows_; ++row) {
      std::uint64_t descriptor = 0;
      std::memcpy(&descriptor, &all[row * sizeof(descriptor)], sizeof(descriptor));
      const BlockType type = descriptor % 2 == 0 ? BlockType::kQ4_K : BlockType::kQ6_K;
      const std::uint64_t offset = descriptor / 2;
      if (offset + block_row_bytes(type) > blocks.size()) fail("a row of " + object_.id + " lies outside it");
      if (runs.empty() || runs.back().type != type || runs.back().data + runs.back().file_bytes() != &blocks[offset]) {
        runs.push_back({.type = type, .columns = object_.columns, .data = &blocks[offset]});
      }
      ++runs.back().rows;
    }
    return stack_rows(std::move(runs));
  }

  const Container& container_;
  const Range& range_;
  const Object& object_;
  std::uint64_t columns_;
  std::uint64_t first_;
  int rows_;
};

}  // namespace

StoredMatrix read_matrix(const Container& container, const std::string& name, const Binding& binding, int rows,
                         int columns) {
  check_count(container.path(), name, element_count(binding), std::uint64_t{1} * rows * columns);
  int widest = 0;  // Integers of different widths all take the greatest, so that they can be one matrix.
  for (const Range& range : binding) {
    check_shape(container.path(), name, {rows, range.object->columns}, {rows, columns});
    if (const IntegerFormat* format = integer_format(*range.object)) widest = std::max(widest, format->bits);
  }
  std::vector<StoredMatrix> parts;
  for (const Range& range : binding) parts.push_back(RowRange(container, name, range).read(widest));
  return stack_rows(std::move(parts));
}

std::vector<float> read_values(const Container& container, const std::string& name, const Binding& binding, int count) {
  check_count(container.path(), name, element_count(binding), count);
  std::vector<float> values;
  for (const Range& range : binding) {
    if (const std::optional<BlockType> type = float_type(*range.object)) {
      const Bytes bytes = plain_bytes(container, range, block_info(*type).bytes);
      values.resize(values.size() + (range.end - range.begin));
      decode_blocks(*type, bytes.data(), std::span(values).last(range.end - range.begin));
    } else {
      const std::vector<float> decoded = decode_matrix(RowRange(container, name, range).read(0));
      values.insert(values.end(), decoded.begin(), decoded.end());
    }
  }
  return values;
}

std::vector<int> read_integers(const Container& container, const std::string& name, const Binding& binding) {
  constexpr std::uint64_t kMostIntegers = 1 << 24;
  if (element_count(binding) > kMostIntegers) throw_damaged(container.path(), name + " is too long");
  std::vector<int> values;
  for (const Range& range : binding) {
    if (!has_format(*range.object, "int32", "I32")) throw_unknown_type(container.path(), name, range.object->format);
    const Bytes bytes = plain_bytes(container, range, sizeof(int));
    values.resize(values.size() + (range.end - range.begin));
    std::ranges::copy(bytes, std::as_writable_bytes(std::span(values)).last(bytes.size()).begin());
  }
  return values;
}

bool is_ternary(const Object& object) {
  return bare(object.format).starts_with("t2") || has_format(object, "gguf_ptq1_0") || has_format(object, "gguf_pq2_0");
}

bool keeps_gguf_columns(const Object& object) { return object.format == "GGML_K"; }

}  // namespace tandem::ninfer
