#include "common/formats/safetensors/schemes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <optional>
#include <set>

#include "common/formats/checks.hpp"
#include "common/limits.hpp"
#include "common/model/rows.hpp"
#include "common/quant/planes.hpp"

namespace tandem::safetensors {
namespace {

using Codes = std::span<std::uint8_t>;

constexpr int kWordBits = 32;
constexpr std::size_t kWordBytes = 4;
constexpr int kFp8Block = 128;

std::optional<BlockType> float_type(const Tensor& tensor) {
  for (const BlockType type : {BlockType::kBF16, BlockType::kF16, BlockType::kF32}) {
    if (tensor.dtype == block_info(type).name) return type;
  }
  return std::nullopt;
}

std::vector<float> floats(const Tensor& tensor, int count) {
  const std::optional<BlockType> type = float_type(tensor);
  if (!type) tensor.throw_unreadable_type();
  check_count(tensor.file.path(), tensor.name, tensor.elements(), count);
  std::vector<float> values(count);
  decode_blocks(*type, tensor.bytes.data(), values);
  return values;
}

/// Codes that fill 32-bit words from their lowest bit up, and run on from one word to the next.
struct WordStream {
  const std::byte* start;
  std::size_t pitch;  ///< Bytes from word to word.
  int bits;

  [[nodiscard]] int at(int index) const {
    const std::size_t bit = std::size_t{1} * index * bits;
    const std::byte* word = start + bit / kWordBits * pitch;
    std::array<std::uint32_t, 2> pair{};
    std::memcpy(pair.data(), word, kWordBytes);
    if (bit % kWordBits + bits > kWordBits) std::memcpy(&pair[1], word + pitch, kWordBytes);
    return static_cast<int>(std::bit_cast<std::uint64_t>(pair) >> bit % kWordBits) & ((1 << bits) - 1);
  }

  void read(int first, Codes codes) const {
    const std::size_t begin = std::size_t{1} * first / kCodeRun * bits;
    if (pitch == kWordBytes) return unpack_bits(start + begin, bits, codes);
    std::vector<std::byte> words(round_up(begin % kWordBytes + codes.size() / kCodeRun * bits, kWordBytes));
    for (std::size_t i = 0; i < words.size() / kWordBytes; ++i) {
      std::memcpy(&words[i * kWordBytes], start + (begin / kWordBytes + i) * pitch, kWordBytes);
    }
    unpack_bits(&words[begin % kWordBytes], bits, codes);
  }
};

/// The streams of an I32 tensor, whose rows or whose columns they are.
struct WordStreams {
  static WordStreams rows(const Tensor& tensor, int bits) {
    return {{tensor.bytes.data(), kWordBytes, bits}, kWordBytes * tensor.columns};
  }
  static WordStreams columns(const Tensor& tensor, int bits) {
    return {{tensor.bytes.data(), kWordBytes * tensor.columns, bits}, kWordBytes};
  }

  WordStream operator[](int index) const { return {first.start + index * pitch, first.pitch, first.bits}; }

  WordStream first;
  std::size_t pitch;  ///< Bytes from stream to stream.
};

int words_for(std::int64_t codes, int bits) {
  return static_cast<int>(ceil_div<std::int64_t>(codes * bits, kWordBits));
}

/// Where AWQ puts the code of output `row`: a word holds outputs 0, 2, 4, 6, 1, 3, 5, 7.
int awq_place(int row) { return row / 8 * 8 + row % 2 * 4 + row % 8 / 2; }

/// Whether every code is `code`. A stream of equal codes repeats after `bits` bytes.
bool all_codes_are(const Tensor& tensor, int bits, int code) {
  const std::span<const std::byte> bytes = tensor.bytes;
  if (std::ssize(bytes) < bits || std::memcmp(bytes.data(), bytes.data() + bits, bytes.size() - bits) != 0)
    return false;
  std::array<std::uint8_t, kCodeRun> run{};
  unpack_bits(bytes.data(), bits, run);
  return std::ranges::count(run, code) == kCodeRun;
}

/// The tensors whose names share a stem, such as "mlp.up_proj.", as one quantized matrix.
class Module {
 public:
  Module(const Shards& shards, const std::string& name) : shards_(shards), stem_(name, 0, name.rfind('.') + 1) {}

  [[nodiscard]] const Tensor* find(const char* suffix) const { return shards_.find(stem_ + suffix); }

  /// The tensor with the codes, or null.
  [[nodiscard]] const Tensor* codes() const {
    for (const char* suffix : {"weight_packed", "qweight", "weight"}) {
      if (const Tensor* tensor = find(suffix)) return tensor;
    }
    return nullptr;
  }

  [[nodiscard]] int rows() const { return find("qweight") != nullptr ? at("scales").columns : codes()->rows; }

  StoredMatrix read(const SchemeSettings& settings, int rows, int columns) {
    planes_ = {.name = {}, .rows = rows, .columns = columns};
    const Tensor& stored = use(*codes());
    if (columns % kCodeRun != 0)
      throw_unknown_layout(stored.file.path(), "the rows of " + stored.name + " are not whole");
    if (find("qweight") != nullptr) {
      read_transposed(stored, settings);
    } else {
      read_codes(stored);
      read_scales();
      read_zero_points();
    }
    InputMap input;
    input.columns = sort_columns_by_group();
    input.factors = input_factors(input.columns);
    planes_.name = scheme_name();
    StoredMatrix matrix = to_matrix(std::move(planes_));
    matrix.input = std::move(input);
    return matrix;
  }

 private:
  [[nodiscard]] const Tensor& at(const char* suffix) const { return shards_.at(stem_ + suffix); }

  const Tensor& use(const Tensor& tensor) {
    planes_.sources.push_back(tensor.bytes);
    return tensor;
  }

  static void expect_words(const Tensor& tensor, int rows, int columns) {
    if (tensor.dtype != "I32") tensor.throw_unreadable_type();
    tensor.expect_shape(rows, columns);
  }

  /// Integers of as many bits as fill `words` with a row.
  void take_integers(int words) {
    const int bits =
        static_cast<int>(std::clamp<std::int64_t>(std::int64_t{kWordBits} * words / planes_.columns, 1, 8));
    planes_.coding = {.kind = CodeKind::kInteger, .bits = bits, .zero = 1 << (bits - 1)};
  }

  void take_codes(WordStreams streams) {
    planes_.codes = [streams](int row, int first, Codes codes) { streams[row].read(first, codes); };
  }

  /// A row of codes for each output, as compressed-tensors, ModelOpt and Qwen's FP8 have them.
  void read_codes(const Tensor& stored) {
    const int columns = planes_.columns;
    if (stored.dtype == "I32") {
      take_integers(stored.columns);
      stored.expect_shape(planes_.rows, words_for(columns, planes_.coding.bits));
      return take_codes(WordStreams::rows(stored, planes_.coding.bits));
    }
    if (stored.dtype == "U8") {
      planes_.coding = {.kind = CodeKind::kE2M1};
    } else if (stored.dtype == "F8_E4M3") {
      planes_.coding = {.kind = CodeKind::kE4M3, .bits = 8};
    } else if (stored.dtype == "I8") {
      planes_.coding = {.bits = 8, .zero = 128};
    } else {
      stored.throw_unreadable_type();
    }
    const int bits = planes_.coding.bits;
    stored.expect_shape(planes_.rows, columns / kCodeRun * bits);
    planes_.codes = [data = stored.bytes.data(), columns, coding = planes_.coding](int row, int first, Codes codes) {
      unpack_bits(data + (std::size_t{1} * row * columns + first) / kCodeRun * coding.bits, coding.bits, codes);
      for (std::uint8_t& code : codes) code ^= coding.zero;  // Two's complement becomes unsigned.
    };
  }

  /// How many of `total` rows or columns share each of `count` scales.
  static int tile_size(const Tensor& scales, int total, std::size_t count) {
    if (count > 1 && std::cmp_equal(ceil_div(total, kFp8Block), count)) return kFp8Block;
    if (count == 0 || total % count != 0)
      throw_unknown_layout(scales.file.path(), scales.name + " does not fit its matrix");
    return static_cast<int>(total / count);
  }

  /// Scale (row, group) is element `row / tile_rows * row_step + group * group_step`.
  void take_scales(const Tensor& scales, int tile_rows, std::size_t row_step, std::size_t group_step) {
    static const std::map<std::string, Number> kTypes = {{"F32", Number::kF32},      {"F16", Number::kF16},
                                                         {"BF16", Number::kBF16},    {"U8", Number::kE8M0},
                                                         {"F8_E8M0", Number::kE8M0}, {"F8_E4M3", Number::kE4M3}};
    if (!kTypes.contains(scales.dtype)) scales.throw_unreadable_type();
    planes_.scale_type = kTypes.at(scales.dtype);
    const std::size_t bytes = scales.bytes.size() / scales.elements();
    planes_.scale = [=, data = use(scales).bytes.data()](int row, int group) {
      return data + (row / tile_rows * row_step + group * group_step) * bytes;
    };
  }

  /// One scale for the tensor, each row, each group of a row, or each block. "inv" multiplies like the others.
  void read_scales() {
    const Tensor& scales = at(find("weight_scale_inv") != nullptr ? "weight_scale_inv" : "weight_scale");
    const std::size_t grid_rows = scales.shape.empty() ? 1 : scales.shape[0];
    const int tile_rows = tile_size(scales, planes_.rows, grid_rows);
    groups_ = static_cast<int>(std::min<std::size_t>(scales.elements() / grid_rows, planes_.columns + 1));
    planes_.group = tile_size(scales, planes_.columns, groups_);
    take_scales(scales, tile_rows, groups_, 1);

    if (const Tensor* divisor = find("weight_global_scale")) {
      planes_.row_scales.assign(planes_.rows, 1 / floats(use(*divisor), 1)[0]);
    } else if (const Tensor* factor = find("weight_scale_2")) {
      planes_.row_scales.assign(planes_.rows, floats(use(*factor), 1)[0]);
    }
    // ModelOpt's INT4 also has bytes, but scales of neither kind.
    const bool is_fp4 = planes_.scale_type == Number::kE8M0 || !planes_.row_scales.empty();
    if (planes_.coding.kind == CodeKind::kE2M1 && !is_fp4)
      throw_unknown_type(scales.file.path(), codes()->name, "4-bit codes without a global scale");
  }

  void read_zero_points() {
    const Tensor* zeros = find("weight_zero_point");
    if (zeros == nullptr || planes_.coding.kind != CodeKind::kInteger) return;
    const auto [bits, middle] = std::pair(planes_.coding.bits, planes_.coding.zero);
    if (zeros->dtype == "I8") {
      if (all_codes_are(*zeros, 8, 0)) return;
      check_count(zeros->file.path(), zeros->name, zeros->elements(), std::size_t{1} * planes_.rows * groups_);
      planes_.zero = [middle, data = use(*zeros).bytes.data(), groups = std::size_t{1} * groups_](int row, int group) {
        return (static_cast<int>(data[row * groups + group]) + middle) & (2 * middle - 1);
      };
      return;
    }
    expect_words(*zeros, words_for(planes_.rows, bits), groups_);
    planes_.zero = [streams = WordStreams::columns(use(*zeros), bits)](int row, int group) {
      return streams[group].at(row);
    };
  }

  /// AWQ and GPTQ have a column for each output. GPTQ packs the inputs into words, and AWQ the outputs.
  void read_transposed(const Tensor& stored, const SchemeSettings& settings) {
    const int rows = planes_.rows;
    const bool is_awq = stored.columns != rows;
    take_integers(is_awq ? planes_.columns / 8 : stored.rows);
    const int bits = planes_.coding.bits;
    if (is_awq) {
      expect_words(stored, planes_.columns, words_for(rows, bits));
      planes_.codes = [streams = WordStreams::rows(stored, bits)](int row, int first, Codes codes) {
        const int place = awq_place(row);
        for (std::uint8_t& code : codes)
          code = static_cast<int>(streams[first++].start[place / 2] >> place % 2 * 4) & 15;
      };
    } else {
      expect_words(stored, words_for(planes_.columns, bits), rows);
      take_codes(WordStreams::columns(stored, bits));
    }

    const Tensor& scales = at("scales");
    groups_ = scales.rows;
    planes_.group = tile_size(scales, planes_.columns, groups_);
    scales.expect_shape(groups_, rows);
    take_scales(scales, 1, 1, rows);

    if (is_awq && find("qzeros") == nullptr) return;
    const Tensor& zeros = use(at("qzeros"));
    const int bias = is_awq ? 0 : settings.gptq_zero_bias;
    expect_words(zeros, groups_, words_for(rows, bits));
    if (all_codes_are(zeros, bits, planes_.coding.zero - bias)) return;
    planes_.zero = [=, streams = WordStreams::rows(zeros, bits)](int row, int group) {
      return (streams[group].at(is_awq ? awq_place(row) : row) + bias) & ((1 << bits) - 1);
    };
  }

  /// Activation order scatters each group over the row. This brings them together again, and returns the column that
  /// each stored one then stands for, or nothing if none moved.
  std::vector<int> sort_columns_by_group() {
    const Tensor* indices = find(find("g_idx") != nullptr ? "g_idx" : "weight_g_idx");
    if (indices == nullptr) return {};
    expect_words(*indices, 1, planes_.columns);
    std::vector<int> groups(planes_.columns);
    std::memcpy(groups.data(), use(*indices).bytes.data(), indices->bytes.size());
    std::vector<int> order(planes_.columns);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int column) { return groups[column]; });
    if (groups[order.back()] < 0) return {};  // compressed-tensors' mark for no order.
    for (int place = 0; place < planes_.columns; ++place) {
      if (groups[order[place]] == place / planes_.group) continue;
      throw_unknown_layout(indices->file.path(), indices->name + " does not make equal groups");
    }
    if (std::ranges::is_sorted(order)) return {};
    planes_.codes = [order, scattered = std::move(planes_.codes)](int row, int first, Codes codes) {
      std::vector<std::uint8_t> all(order.size());
      scattered(row, 0, all);
      for (std::uint8_t& code : codes) code = all[order[first++]];
    };
    return order;
  }

  /// By stored column.
  std::vector<float> input_factors(const std::vector<int>& order) {
    const Tensor* stored = find("pre_quant_scale");
    if (stored == nullptr) return {};
    const std::vector<float> by_input = floats(use(*stored), planes_.columns);
    std::vector<float> factors = by_input;
    std::ranges::transform(order, factors.begin(), [&](int column) { return by_input[column]; });
    return factors;
  }

  [[nodiscard]] std::string scheme_name() const {
    if (planes_.coding.kind == CodeKind::kE2M1) return planes_.scale_type == Number::kE8M0 ? "MXFP4" : "NVFP4";
    const std::string codes =
        planes_.coding.kind == CodeKind::kE4M3 ? "FP8" : fmt::format("INT{}", planes_.coding.bits);
    return codes + (groups_ > 1 ? fmt::format(" g{}", planes_.group) : "") + (planes_.zero ? " asymmetric" : "");
  }

  const Shards& shards_;
  std::string stem_;
  Planes planes_;
  int groups_ = 0;  ///< In a row.
};

/// Null if `name` stands for a quantized matrix.
const Tensor* plain_tensor(const Shards& shards, const std::string& name) {
  const Tensor* codes = name.ends_with(".weight") ? Module(shards, name).codes() : nullptr;
  return codes != nullptr && !float_type(*codes) ? nullptr : &shards.at(name);
}

}  // namespace

bool has_matrix(const Shards& shards, const std::string& name) { return Module(shards, name).codes() != nullptr; }

bool belongs_to_matrix(const Shards& shards, const std::string& name, const std::string& suffix) {
  const Module module(shards, name);
  const Tensor* tensor = module.find(suffix.c_str());
  const Tensor* codes = module.codes();
  if (tensor == codes) return true;
  const auto is_zero = [](std::byte byte) { return byte == std::byte{0}; };
  if (suffix == "bias") return std::ranges::all_of(tensor->bytes, is_zero);  // AutoGPTQ gives every module one.
  const bool is_plain = codes != nullptr && float_type(*codes);
  if (suffix == "pre_quant_scale") return !is_plain;
  // A checkpoint that was decompressed keeps these beside its plain weights.
  static const std::set<std::string> kParts = {"weight_scale",
                                               "weight_scale_inv",
                                               "weight_scale_2",
                                               "weight_global_scale",
                                               "weight_zero_point",
                                               "weight_shape",
                                               "weight_g_idx",
                                               "scales",
                                               "qzeros",
                                               "g_idx"};
  return kParts.contains(suffix);
}

StoredMatrix read_matrix(const Shards& shards, const SchemeSettings& settings, const std::string& name, int rows,
                         int columns) {
  const Tensor* plain = plain_tensor(shards, name);
  if (plain == nullptr) return Module(shards, name).read(settings, rows, columns);
  const std::optional<BlockType> type = float_type(*plain);
  if (!type) plain->throw_unreadable_type();
  plain->expect_shape(rows, columns);
  return {.type = *type, .rows = rows, .columns = columns, .data = plain->bytes.data()};
}

std::vector<float> read_values(const Shards& shards, const SchemeSettings& settings, const std::string& name,
                               int count) {
  if (const Tensor* plain = plain_tensor(shards, name)) return floats(*plain, count);
  Module module(shards, name);
  const int rows = std::clamp(module.rows(), 1, count);
  check_count(module.codes()->file.path(), name, std::size_t{1} * (count / rows) * rows, count);
  return decode_matrix(module.read(settings, rows, count / rows));
}

}  // namespace tandem::safetensors
