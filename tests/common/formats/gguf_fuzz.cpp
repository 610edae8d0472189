#include <map>

#include "common/formats/gguf/names.hpp"
#include "common/limits.hpp"
#include "common/quant/blocks.hpp"
#include "tests/common/formats/fuzzing.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace tandem::fuzz {
namespace {

std::string counted(const std::string& text) { return raw<std::uint64_t>(text.size()) + text; }
std::string text(const std::string& value) { return raw(8) + counted(value); }

std::string list(int type, const std::vector<std::string>& items) {
  std::string bytes = raw(9) + raw(type) + raw<std::uint64_t>(items.size());
  for (const std::string& item : items) bytes += item;
  return bytes;
}

std::map<std::string, std::string> sample_keys() {
  std::map<std::string, std::string> keys{
      {"general.architecture", text("qwen35")},
      {"general.alignment", raw(4) + raw(32)},
      {"split.count", raw(4) + raw(1)},
      {"qwen35.attention.layer_norm_rms_epsilon", raw(6) + raw(1e-6F)},
      {"qwen35.rope.freq_base", raw(6) + raw(1e7F)},
      {"tokenizer.ggml.tokens", list(8, {counted("a"), counted("b"), counted("ab"), counted("<|im_end|>")})},
      {"tokenizer.ggml.token_type", list(5, {raw(1), raw(1), raw(1), raw(3)})},
      {"tokenizer.ggml.merges", list(8, {counted("a b")})},
      {"tokenizer.ggml.eos_token_id", raw(4) + raw(3)}};
  for (const auto& [key, value] : std::map<std::string, int>{{"block_count", 2},
                                                             {"context_length", 4096},
                                                             {"embedding_length", kSampleHidden},
                                                             {"feed_forward_length", 256},
                                                             {"attention.head_count", 1},
                                                             {"attention.head_count_kv", 1},
                                                             {"attention.key_length", 256},
                                                             {"rope.dimension_count", 64},
                                                             {"ssm.conv_kernel", 4},
                                                             {"ssm.state_size", 128},
                                                             {"ssm.group_count", 1},
                                                             {"ssm.time_step_rank", 2},
                                                             {"ssm.inner_size", 256}}) {
    keys["qwen35." + key] = raw(4) + raw(value);
  }
  return keys;
}

/// Its matrices take the block types in turn, from `turn` on, as far as their rows allow.
std::string sample_header(std::size_t turn, const std::map<std::string, std::string>& keys) {
  std::vector<TensorSpec> tensors = sample_matrices();
  tensors.push_back({"norm.weight", false, 1, kSampleHidden});
  tensors.push_back({"layers.0.linear_attn.conv1d.weight", false, 512, kConvTaps});
  std::string header = "GGUF" + raw(3) + raw<std::uint64_t>(tensors.size()) + raw<std::uint64_t>(keys.size());
  for (const auto& [key, value] : keys) header += counted(key) + value;
  std::uint64_t offset = 0;
  for (const TensorSpec& tensor : tensors) {
    const std::uint64_t rows = tensor.rows;
    const std::uint64_t columns = tensor.columns;
    BlockInfo type = kBlockInfos[turn++ % kBlockInfos.size()];
    if (type.name == "FP8") type = {"F8_E4M3", 8, 8, 43};
    if (type.gguf_id <= 0 || columns % type.values != 0) type = block_info(BlockType::kF16);
    header += counted(gguf_name(tensor.name, 2).name) + raw(2) + raw(columns) + raw(rows);
    header += raw(type.gguf_id) + raw(offset);
    offset += round_up<std::uint64_t>(rows * columns / type.values * type.bytes, 32);
  }
  return header;
}

std::vector<std::string> make_samples() {
  std::map<std::string, std::string> keys = sample_keys();
  std::vector<std::string> samples;
  for (std::size_t turn = 0; turn < kBlockInfos.size(); turn += 2) samples.push_back(sample_header(turn, keys));
  keys["prism.hadamard.block_size"] = raw(4) + raw(64);
  keys["prism.hadamard.sign_widths"] = list(5, {raw(kSampleHidden)});
  keys["prism.hadamard.sign_values"] = list(1, std::vector<std::string>(kSampleHidden, "\xFF"));
  keys["prism.hadamard.weight_names"] = list(8, {counted("blk.0.ffn_up.weight")});
  keys["prism.hadamard.inverse_weight_names"] = list(8, {counted("token_embd.weight")});
  samples.push_back(sample_header(0, keys));
  return samples;
}

const std::vector<std::string> kSamples = make_samples();

}  // namespace

Corpus corpus() {
  return {with_short_seeds(kSamples),
          {counted("qwen35.nextn_predict_layers"), counted("blk.0.ffn_up.scale"), counted("blk.0.attn_qkv_gate.weight"),
           counted("blk.1.attn_qkv.weight"), counted("mtp.fc.weight"), counted("qwen35.rope.scaling.factor")}};
}

void test_one_input(std::string_view input) {
  read_model(add_zeros(write_file("model.gguf", expand(input, kSamples) + filler(""))));
}

}  // namespace tandem::fuzz
