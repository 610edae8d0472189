// A small model for the GGUF reader's tests.
#pragma once

#include <map>

#include "tests/common/formats/gguf_writer.hpp"

namespace tandem::small_gguf {

inline constexpr int kHidden = 4;
inline constexpr int kKeyHeads = 2;
inline constexpr int kValueHeads = 6;
inline constexpr int kQkRows = 2 * kKeyHeads * kGdnHeadDim;
inline constexpr int kValueRows = kValueHeads * kGdnHeadDim;
inline const std::vector<int> kStoredHeads = {0, 2, 4, 1, 3, 5};  ///< Where each value head is stored.

struct Gguf : GgufWriter {
  /// Adds a tensor whose values, once the value heads are back in order, count up from 0.
  void add_tiled(const std::string& name, int leading_rows, int rows_per_head, int columns) {
    const int rows = leading_rows + kValueHeads * rows_per_head;
    const int start = leading_rows * columns;
    const int per_head = rows_per_head * columns;
    std::vector<float> values = counting(start + kValueHeads * per_head);
    for (int i = 0; i < kValueHeads * per_head; ++i) {
      values[start + kStoredHeads[i / per_head] * per_head + i % per_head] = static_cast<float>(start + i);
    }
    add(name, rows, values);
  }
};

/// A GDN layer and an attention layer, with only the tensors that these tests read.
inline Gguf small_model() {
  Gguf file;
  for (const auto& [key, value] : std::map<std::string, int>{{"block_count", 2},
                                                             {"context_length", 4096},
                                                             {"embedding_length", kHidden},
                                                             {"feed_forward_length", 16},
                                                             {"attention.head_count", 12},
                                                             {"attention.head_count_kv", 2},
                                                             {"attention.key_length", 256},
                                                             {"rope.dimension_count", 64},
                                                             {"ssm.conv_kernel", 4},
                                                             {"ssm.state_size", 128},
                                                             {"ssm.group_count", kKeyHeads},
                                                             {"ssm.time_step_rank", kValueHeads},
                                                             {"ssm.inner_size", kValueRows}}) {
    file.keys["qwen35." + key] = integer(value);
  }
  file.keys["qwen35.attention.layer_norm_rms_epsilon"] = real(1e-6F);
  file.keys["qwen35.rope.freq_base"] = real(1e7F);
  file.keys["general.architecture"] = text("qwen35");
  file.keys["general.name"] = text("Small");
  file.keys["tokenizer.ggml.tokens"] = texts({"a", "b", "ab", "<|endoftext|>", "<|im_end|>", "<think>", "[PAD6]"});
  file.keys["tokenizer.ggml.token_type"] = integers({1, 1, 1, 3, 3, 4, 5});
  file.keys["tokenizer.ggml.merges"] = texts({"a b"});
  file.keys["tokenizer.ggml.eos_token_id"] = integer(4);
  file.keys["tokenizer.chat_template"] = text("{{ messages }}");

  file.add("token_embd.weight", 8, counting(32));
  file.add("output_norm.weight", 1, {1, 2, 0.5, 1});
  file.add("blk.0.ssm_norm.weight", 1, {1, 2});
  file.add("blk.0.ssm_a", 1, {-1, -4, -2, -5, -3, -6});
  file.add("blk.0.ssm_out.weight", 1, counting(kValueRows));
  file.add_tiled("blk.0.attn_qkv.weight", kQkRows, kGdnHeadDim, 1);
  file.add_tiled("blk.0.attn_gate.weight", 0, kGdnHeadDim, 1);
  file.add_tiled("blk.0.ssm_alpha.weight", 0, 1, 1);
  file.add_tiled("blk.0.ssm_dt.bias", 0, 1, 1);
  file.add_tiled("blk.0.ssm_conv1d.weight", kQkRows, kGdnHeadDim, kConvTaps);
  file.add("blk.1.attn_q.weight", 2, counting(8));
  return file;
}

inline void add_mtp_layer(Gguf& file) {
  file.keys["qwen35.block_count"] = integer(3);
  file.keys["qwen35.nextn_predict_layers"] = integer(1);
  file.add("blk.2.nextn.eh_proj.weight", 1, {7, 8});
  file.add("blk.2.nextn.hnorm.weight", 1, {3});
  file.add("blk.2.attn_q.weight", 1, {9});
}

inline void check_mtp_layer(const ModelFile& model) {
  CHECK(model.config().has_mtp);
  CHECK(model.config().layers.size() == 2);
  CHECK(decoded_row(model.matrix("mtp.fc.weight", 1, 2), 0) == std::vector<float>{7, 8});
  CHECK(model.values("mtp.pre_fc_norm_hidden.weight", 1)[0] == 2);
  CHECK(decoded_row(model.matrix("mtp.layers.0.self_attn.q_proj.weight", 1, 1), 0)[0] == 9);
}

struct GgufFixture {
  ModelFolder folder;
  Gguf file = small_model();

  [[nodiscard]] std::filesystem::path write() const { return folder.write("model.gguf", file.bytes()); }
};

}  // namespace tandem::small_gguf
