#include "common/model/checks.hpp"

#include <algorithm>

#include "common/error.hpp"
#include "common/model/mapped_file.hpp"

namespace tandem {
namespace {

constexpr const char* kSupported = "Tandem runs the dense Qwen3.5, 3.6 and 3.8 models.";

}  // namespace

void throw_other_architecture(const std::filesystem::path& model, const std::string& architecture) {
  throw Error(model.string() + " holds a model of architecture '" + architecture + "'. " + kSupported);
}

void throw_scaled_rope(const std::filesystem::path& model, const std::string& setting) {
  throw Error(model.string() + " asks for RoPE scaling (" + setting +
              "), which Tandem does not take from a file. Use the model as it was released, with --rope yarn.");
}

void check_geometry(const std::filesystem::path& model, const ModelConfig& config, const FixedSizes& sizes) {
  const auto expect = [&](const std::string& what, int stated, int supported) {
    if (stated == supported) return;
    throw Error(model.string() + " has " + what + " of " + std::to_string(stated) + ", not " +
                std::to_string(supported) + ". " + kSupported);
  };
  expect("an attention head size", sizes.head_dim, kHeadDim);
  expect("a rotary size", sizes.rotary_dim, kRotaryDim);
  expect("a DeltaNet key size", sizes.gdn_key_dim, kGdnHeadDim);
  expect("a DeltaNet value size", sizes.gdn_value_dim, kGdnHeadDim);
  expect("a convolution width", sizes.conv_taps, kConvTaps);

  // The upper limits keep the row counts that are derived from these inside an int.
  const auto expect_up_to = [&](const std::string& what, int stated, int limit) {
    if (stated <= 0 || stated > limit) throw_damaged(model, "its " + what + " is " + std::to_string(stated));
  };
  expect_up_to("hidden size", config.hidden_size, 1 << 20);
  expect_up_to("MLP size", config.mlp_size, 1 << 20);
  expect_up_to("vocabulary size", config.vocab_rows, 1 << 24);
  expect_up_to("context length", config.max_positions, 1 << 30);
  expect_up_to("layer count", static_cast<int>(config.layers.size()), 1 << 12);
  for (const int heads : {config.query_heads, config.kv_heads, config.gdn_key_heads, config.gdn_value_heads}) {
    expect_up_to("head count", heads, 1 << 12);
  }
  if (config.query_heads % config.kv_heads != 0 || config.gdn_value_heads % config.gdn_key_heads != 0) {
    throw_damaged(model, "its heads do not form equal groups");
  }
  const bool positive = config.rms_epsilon > 0 && config.rope_theta > 0;
  if (!positive) throw_damaged(model, "its norm epsilon or RoPE base is not positive");
}

void complete_text_assets(const std::filesystem::path& model, const ModelConfig& config, TextAssets& assets) {
  if (assets.tokens.empty() || std::ssize(assets.tokens) > config.vocab_rows) {
    throw_damaged(model, "it has " + std::to_string(assets.tokens.size()) + " tokens for " +
                             std::to_string(config.vocab_rows) + " embedding rows");
  }
  std::vector<int>& stops = assets.stop_tokens;
  // A config that was written without an end token carries a default, which may lie beyond this vocabulary.
  std::erase_if(stops, [&](int id) { return id < 0 || id >= std::ssize(assets.tokens); });
  for (const AddedToken& token : assets.added) {
    const std::string& spelling = assets.tokens[token.id];
    if (spelling == "<|im_end|>" || spelling == "<|endoftext|>") stops.push_back(token.id);
  }
  std::sort(stops.begin(), stops.end());
  stops.erase(std::unique(stops.begin(), stops.end()), stops.end());
}

std::pair<std::string, std::string> split_merge(const std::filesystem::path& model, const std::string& merge) {
  const std::size_t space = merge.find(' ');
  if (space == std::string::npos) throw_damaged(model, "its merge '" + merge + "' is not a pair");
  return {merge.substr(0, space), merge.substr(space + 1)};
}

}  // namespace tandem
