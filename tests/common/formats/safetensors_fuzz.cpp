// An input's sections are config.json, the shard's header, tokenizer.json, the index, and the start of the weights.

#include <fmt/format.h>

#include <utility>

#include "tests/common/formats/fuzzing.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace tandem::fuzz {
namespace {

constexpr int kSchemes = 7;

constexpr int kGroupIndexBytes = 1024;
constexpr int kMostGroupIndices = 4;

/// Hands out the bytes of a shard. They start with the `g_idx` tensors, whose values must be valid.
struct ShardLayout {
  std::string tensor(const std::string& name, std::string_view dtype, int rows, int columns) {
    const int bytes = rows * columns * (dtype.ends_with("32") ? 4 : dtype.ends_with("16") ? 2 : 1);
    const int begin = name.ends_with("g_idx") ? kGroupIndexBytes * group_indices++ : std::exchange(end, end + bytes);
    return fmt::format(R"("{}":{{"dtype":"{}","shape":[{},{}],"data_offsets":[{},{}]}},)", name, dtype, rows, columns,
                       begin, begin + bytes);
  }

  int group_indices = 0;
  int end = kMostGroupIndices * kGroupIndexBytes;
};

std::string module(ShardLayout& layout, const TensorSpec& shape, int scheme) {
  const int n = shape.rows;
  const int k = shape.columns;
  const auto part = [&](const char* suffix, std::string_view dtype, int rows, int columns) {
    return layout.tensor(shape.name.substr(0, shape.name.rfind('.') + 1) + suffix, dtype, rows, columns);
  };
  switch (n % 8 == 0 ? scheme : -1) {
    case 0:
      return part("weight", "F8_E4M3", n, k) + part("weight_scale_inv", "F32", n / 128, k / 128);
    case 1:
      return part("weight_packed", "U8", n, k / 2) + part("weight_scale", "F8_E4M3", n, k / 16) +
             part("weight_global_scale", "F32", 1, 1) + part("pre_quant_scale", "BF16", 1, k);
    case 2:
      return part("weight_packed", "U8", n, k / 2) + part("weight_scale", "U8", n, k / 32);
    case 3:
      return part("weight_packed", "I32", n, k * 3 / 32) + part("weight_scale", "BF16", n, k / 32) +
             part("weight_zero_point", "I32", n * 3 / 32, k / 32);
    case 4:
      return part("qweight", "I32", k, n / 8) + part("qzeros", "I32", k / 64, n / 8) + part("scales", "F16", k / 64, n);
    case 5:
      return part("qweight", "I32", k / 8, n) + part("qzeros", "I32", k / 64, n / 8) +
             part("scales", "F16", k / 64, n) + part("g_idx", "I32", 1, k);
    case 6:
      return part("weight", "I8", n, k) + part("weight_scale", "F32", n, 1) + part("weight_zero_point", "I8", n, 1);
    default:
      return part("weight", "BF16", n, k);
  }
}

std::string sample(int turn) {
  ShardLayout layout;
  std::string header = "{" + layout.tensor("model.norm.weight", "F32", 1, kSampleHidden) +
                       layout.tensor("model.layers.0.linear_attn.conv1d.weight", "F16", 512, kConvTaps);
  for (const TensorSpec& shape : sample_matrices()) header += module(layout, shape, turn++ % kSchemes);
  std::string groups;  // Valid as g_idx for 128 columns and for 256.
  for (int i = 0; i < kMostGroupIndices * 256; ++i) groups += raw(i % 256 / 128 * 2 + i % 2);
  return fmt::format(R"({{{1},"quantization_config":{{"quant_method":"gptq"}}}}{0}{2}"__metadata__":{{}}}}{0}{3}{0})"
                     R"({{"weight_map":{{"x":"model.safetensors"}}}}{0}{4})",
                     kSectionBreak, kSampleConfig, header, kSampleTokenizer, groups);
}

const std::vector<std::string> kSamples{sample(0), sample(3), sample(5)};

}  // namespace

Corpus corpus() {
  return {.seeds = with_short_seeds(kSamples),
          .words = {"F32", "BF16", "I32", "U8", "I8", "F8_E4M3", "weight_scale_2", "weight_g_idx", "qzeros", "awq",
                    "auto-round", "text_config", "vision_config", "transform_config"}};
}

void test_one_input(std::string_view input) {
  const std::string text = expand(input, kSamples);
  const auto sections = sections_of(text, 5);
  write_file("config.json", sections[0]);
  write_file("tokenizer.json", sections[2]);
  write_file("model.safetensors.index.json", sections[3]);
  read_model(add_zeros(write_file(
      "model.safetensors", raw<std::uint64_t>(sections[1].size()) + std::string(sections[1]) + filler(sections[4]))));
}

}  // namespace tandem::fuzz
