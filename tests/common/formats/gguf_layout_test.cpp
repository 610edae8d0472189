// The ways in which converters arrange the same model in a GGUF file.
#include <doctest/doctest.h>

#include "common/model/rows.hpp"
#include "tests/common/formats/small_gguf.hpp"

namespace tandem::small_gguf {
namespace {

/// Replaces the parts with one tensor of all their rows.
void merge_tensors(Gguf& file, const std::string& block, const std::string& merged,
                   const std::vector<std::string>& parts) {
  GgufWriter::Tensor whole;
  for (const std::string& name : parts) {
    const GgufWriter::Tensor part = file.tensors.extract(block + name + ".weight").mapped();
    whole = {whole.rows + part.rows, part.columns, whole.data + part.data};
  }
  file.tensors[block + merged + ".weight"] = whole;
}

std::vector<float> counting_from(float first, std::size_t count) {
  std::vector<float> values = counting(count);
  for (float& value : values) value += first;
  return values;
}

/// Checks that `change` leaves the matrices of one column as they are. They are given with their rows.
template <typename Change>
void check_same_matrices(Gguf file, const std::map<std::string, int>& matrices, const Change& change) {
  const ModelFolder folder;
  const auto before = open_model(folder.write("before.gguf", file.bytes()));
  change(file);
  const auto after = open_model(folder.write("after.gguf", file.bytes()));
  CHECK(after->config().layers == before->config().layers);
  for (const auto& [name, rows] : matrices) {
    CAPTURE(name);
    CHECK(decode_matrix(after->matrix(name, rows, 1)) == decode_matrix(before->matrix(name, rows, 1)));
    CHECK(after->matrix(name, rows, 1).file_bytes() == sizeof(float) * rows);
  }
}

TEST_CASE_FIXTURE(GgufFixture, "a GDN layer's projection and gate may be one tensor") {
  check_same_matrices(
      file,
      {{"layers.0.linear_attn.in_proj_qkv.weight", kQkRows + kValueRows},
       {"layers.0.linear_attn.in_proj_z.weight", kValueRows}},
      [](Gguf& changed) { merge_tensors(changed, "blk.0.", "attn_qkv_gate", {"attn_qkv", "attn_gate"}); });
}

TEST_CASE_FIXTURE(GgufFixture, "a GDN layer's beta and alpha may be one tensor") {
  file.add("blk.0.ssm_beta.weight", kValueHeads, counting_from(100, kValueHeads));
  check_same_matrices(
      file,
      {{"layers.0.linear_attn.in_proj_a.weight", kValueHeads}, {"layers.0.linear_attn.in_proj_b.weight", kValueHeads}},
      [](Gguf& changed) { merge_tensors(changed, "blk.0.", "ssm_beta_alpha", {"ssm_beta", "ssm_alpha"}); });
}

TEST_CASE_FIXTURE(GgufFixture, "the queries, keys and values of an attention or MTP layer may be one tensor") {
  constexpr int kQueries = 2 * 12 * kHeadDim;
  constexpr int kKeys = 2 * kHeadDim;
  add_mtp_layer(file);
  for (const auto& [block, layer] :
       std::map<std::string, std::string>{{"blk.1.", "layers.1."}, {"blk.2.", "mtp.layers.0."}}) {
    file.add(block + "attn_q.weight", kQueries, counting(kQueries));
    file.add(block + "attn_k.weight", kKeys, counting_from(-1000, kKeys));
    file.add(block + "attn_v.weight", kKeys, counting_from(-2000, kKeys));
    check_same_matrices(file,
                        {{layer + "self_attn.q_proj.weight", kQueries},
                         {layer + "self_attn.k_proj.weight", kKeys},
                         {layer + "self_attn.v_proj.weight", kKeys}},
                        [prefix = block](Gguf& changed) {
                          merge_tensors(changed, prefix, "attn_qkv", {"attn_q", "attn_k", "attn_v"});
                        });
  }
}

TEST_CASE_FIXTURE(GgufFixture, "a merged tensor with other rows than its parts is named") {
  file.tensors.erase("blk.0.ssm_alpha.weight");
  file.add("blk.0.ssm_beta_alpha.weight", 13, counting(13));
  check_error([&] { return open_model(write())->matrix("layers.0.linear_attn.in_proj_b.weight", kValueHeads, 1); },
              "ssm_beta_alpha.weight is 13 x 1, not 12 x 1");
}

TEST_CASE_FIXTURE(GgufFixture, "an MTP file replaces all of the model's own MTP layer") {
  Gguf side = file;
  add_mtp_layer(side);
  side.tensors.erase("blk.2.attn_q.weight");
  constexpr int kRows = 2 * (12 + 2) * kHeadDim;
  side.add("blk.2.attn_qkv.weight", kRows, counting(kRows));
  add_mtp_layer(file);
  const auto model = open_model(write(), folder.write("mtp.gguf", side.bytes()));
  CHECK(decoded_row(model->matrix("mtp.layers.0.self_attn.q_proj.weight", 2 * 12 * kHeadDim, 1), 5)[0] == 5);
}

TEST_CASE_FIXTURE(GgufFixture, "a blob of Ollama's library opens with its MTP layer and without its padding") {
  file.keys["qwen35.attention.head_count_kv"] = integers({0, 2});
  file.keys["tokenizer.ggml.tokens"] =
      texts({"a", "b", "ab", "<|endoftext|>", "<|im_end|>", "[PAD]", "[PAD0]", "[PAD1]"});
  file.keys["tokenizer.ggml.token_type"] = integers({1, 1, 1, 3, 3, 4, 4, 4});
  file.keys["tokenizer.ggml.eos_token_ids"] = integers({4, 2});
  file.tensors["blk.0.ssm_dt"] = file.tensors.extract("blk.0.ssm_dt.bias").mapped();
  file.add("mtp.fc.weight", 1, {7, 8});
  file.add("mtp.pre_fc_norm_hidden.weight", 1, {2});
  file.add("mtp.layers.0.attn_q.weight", 1, {9});
  file.add("mtp.layers.0.attn_q_norm.weight", 1, {5});
  file.add("v.blk.0.attn_q.weight", 1, {1});

  const auto model = open_model(folder.write("sha256-0123", file.bytes()));
  check_mtp_layer(*model);
  CHECK(model->values("mtp.layers.0.self_attn.q_norm.weight", 1)[0] == 5);
  CHECK(model->config().kv_heads == 2);
  CHECK(model->values("layers.0.linear_attn.dt_bias", kValueHeads) == counting(kValueHeads));
  CHECK(model->text_assets().tokens.back() == "[PAD]");
  CHECK(model->text_assets().stop_tokens == std::vector{2, 3, 4});

  file.keys["qwen35.ssm.v_head_reordered"] = integer(0);
  CHECK(open_model(write())->values("layers.0.linear_attn.dt_bias", kValueHeads)[1] == 3);
}

TEST_CASE_FIXTURE(GgufFixture, "F8_E4M3 weights are multiplied by their tensor's scale") {
  for (const int columns : {24, 256}) {
    const std::string one(columns, '\x38');
    const std::string minus_three(columns, '\xC4');
    file.tensors["output.weight"] = {2, std::uint64_t{1} * columns, one + minus_three, 43};
    file.add("output.scale", 1, {0.5});
    file.add("output.input_scale", 1, {7});
    const auto model = open_model(write());
    const StoredMatrix head = model->matrix("lm_head.weight", 2, columns);
    CHECK(head.type == (columns == 256 ? BlockType::kFP8 : BlockType::kF32));
    CHECK(decoded_row(head, 0) == std::vector(columns, 0.5F));
    CHECK(decoded_row(head, 1) == std::vector(columns, -1.5F));
  }
}

TEST_CASE_FIXTURE(GgufFixture, "the room that its tensors take tells Prism's Q2_0 from llama.cpp's") {
  for (const BlockType type : {BlockType::kQ2_0, BlockType::kPQ2_0}) {
    for (const std::string large : {"output.weight", "token_embd.weight"}) {  // The second one ends the file.
      file = small_model();
      file.tensors[large] = {8, 1024, std::string(stored_bytes(type, 8192), 0), 42};
      file.tensors["blk.1.attn_q.weight"] = {1, 128, std::string(stored_bytes(type, 128), 0), 42};
      CHECK(open_model(write())->matrix("layers.1.self_attn.q_proj.weight", 1, 128).type == type);
    }
  }
}

TEST_CASE_FIXTURE(GgufFixture, "a GGUF tensor must fill its room, and no more") {
  const auto check_head = [&](const GgufWriter::Tensor& head, const char* mention) {
    file.tensors["output.weight"] = head;
    check_refused(write(), mention);
  };
  check_head({8, 32, std::string(512, 0), 0}, "overlap: output.weight and output_norm.weight");
  check_head({8, 32, std::string(1024, 0), 0, -32}, "overlap: blk.1.attn_q.weight and output.weight");
  check_head({8, 32, std::string(1024, 0), 0, 4}, "offset of tensor output.weight");
  // A fork gives this id to blocks of 32 values in 33 bytes.
  check_head({8, 256, std::string(64 * 33, 0), 43}, "output.weight takes 2048 bytes as type 43, but has 2112");
}

TEST_CASE_FIXTURE(GgufFixture, "a tensor of the trunk that would not be used is named") {
  for (const std::string name : {"blk.1.attn_q.bias", "blk.1.ssm_a", "blk.0.ssm_norm.scale", "blk.2.attn_q.weight",
                                 "blk.0.attn_qkv_gate.weight", "rope_freqs.weight"}) {
    file = small_model();
    file.add(name, 1, {1});
    check_refused(write(), ("does not know: it has a tensor " + name).c_str());
  }
  file = small_model();
  add_mtp_layer(file);
  file.add("blk.2.nextn.shared_head_head.weight", 1, {1});
  check_mtp_layer(*open_model(write()));

  file.keys["qwen35.block_count"] = integer(2);  // It leaves out the MTP block, which would cost the last layer.
  check_refused(write(), "blk.1.attn_q.weight");
}

TEST_CASE_FIXTURE(GgufFixture, "a GGUF file without a key is not called damaged") {
  file.keys.erase("qwen35.ssm.group_count");
  check_refused(write(), "layout that Tandem does not know: it has no key qwen35.ssm.group_count");
}

TEST_CASE_FIXTURE(GgufFixture, "a GGUF file may ask for YaRN, but for no other RoPE scaling") {
  const std::string scaling = "qwen35.rope.scaling.";
  file.keys[scaling + "factor"] = real(2);
  check_refused(write(), "type linear");
  file.keys[scaling + "type"] = text("yarn");
  CHECK(open_model(write())->config().max_positions == 4096);
  file.keys[scaling + "original_context_length"] = integer(2048);
  file.keys[scaling + "yarn_beta_fast"] = real(32);
  CHECK(open_model(write())->config().max_positions == 2048);
  CHECK(open_model(write())->config().yarn_factor == 2);
  file.keys[scaling + "yarn_beta_slow"] = real(2);
  check_refused(write(), "beta_slow 2");
  file.keys[scaling + "factor"] = real(8);
  check_refused(write(), "factor of 8");
}

}  // namespace
}  // namespace tandem::small_gguf
