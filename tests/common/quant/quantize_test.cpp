#include "common/quant/quantize.hpp"

#include <doctest/doctest.h>

#include <cmath>
#include <limits>
#include <random>
#include <vector>

namespace tandem {
namespace {

std::vector<float> rounded(BlockType type, std::vector<float> values) {
  std::vector<std::byte> blocks(stored_bytes(type, values.size()));
  quantize_blocks(type, values, blocks.data());
  decode_blocks(type, blocks.data(), values);
  return values;
}

TEST_CASE("quantized weights are as close as their bits allow") {
  constexpr float kDeviation = 0.02F;
  std::mt19937 random(1);
  std::normal_distribution<float> normal(0, kDeviation);
  std::vector<float> values(256 * kQuantizeMultiple);
  for (float& value : values) value = normal(random);
  // Rounding to steps that span a group's range gives 0.078, 0.019 and 0.0054.
  for (const auto& [type, limit] :
       {std::pair{BlockType::kQ4_K, 0.075}, {BlockType::kQ6_K, 0.0195}, {BlockType::kQ8_0, 0.0056}}) {
    const std::vector<float> result = rounded(type, values);
    double squares = 0;
    for (std::size_t i = 0; i < values.size(); ++i) squares += std::pow(result[i] - values[i], 2);
    CAPTURE(block_info(type).name);
    CHECK(std::sqrt(squares / static_cast<double>(values.size())) / kDeviation < limit);
  }
}

TEST_CASE("constant weights survive quantization, and a NaN spoils no other weight") {
  for (const BlockType type : {BlockType::kQ4_K, BlockType::kQ6_K, BlockType::kQ8_0}) {
    for (const float constant : {0.0F, 0.5F, -0.5F}) {
      std::vector<float> values(kQuantizeMultiple, constant);
      values[0] = std::numeric_limits<float>::quiet_NaN();
      const std::vector<float> result = rounded(type, values);
      CHECK(result[1] == doctest::Approx(constant).epsilon(0.002));
      CHECK(result.back() == doctest::Approx(constant).epsilon(0.002));
    }
  }
}

}  // namespace
}  // namespace tandem
