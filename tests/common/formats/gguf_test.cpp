#include <doctest/doctest.h>

#include <cmath>
#include <map>
#include <random>

#include "common/formats/open.hpp"
#include "common/limits.hpp"
#include "tests/common/formats/small_gguf.hpp"

namespace tandem::small_gguf {
namespace {

TEST_CASE_FIXTURE(GgufFixture, "a GGUF file gives its geometry") {
  const auto model = open_model(write());
  const ModelConfig& config = model->config();
  CHECK(model->name() == "Small");
  CHECK(config.layers == std::vector{LayerKind::kGdn, LayerKind::kAttention});
  CHECK(std::vector{config.hidden_size, config.mlp_size, config.vocab_rows, config.max_positions} ==
        std::vector{kHidden, 16, 8, 4096});
  CHECK(std::vector{config.query_heads, config.kv_heads, config.gdn_key_heads, config.gdn_value_heads} ==
        std::vector{12, 2, kKeyHeads, kValueHeads});
  CHECK(config.rms_epsilon == 1e-6F);
  CHECK(config.rope_theta == 1e7F);
  CHECK(config.tied_embeddings);
  CHECK_FALSE(config.has_mtp);
}

TEST_CASE_FIXTURE(GgufFixture, "a GGUF file gives its tokens without the padding") {
  const TextAssets assets = open_model(write())->text_assets();
  CHECK(assets.tokens.size() == 6);
  REQUIRE(assets.added.size() == 3);
  CHECK(assets.added[1].special);
  CHECK(assets.added[2].id == 5);
  CHECK_FALSE(assets.added[2].special);
  CHECK(assets.merges == decltype(assets.merges){{"a", "b"}});
  CHECK(assets.stop_tokens == std::vector{3, 4});
  CHECK(assets.chat_template == "{{ messages }}");
}

TEST_CASE_FIXTURE(GgufFixture, "GGUF's changes to norms and A_log are undone") {
  const auto model = open_model(write());
  CHECK(model->values("norm.weight", kHidden) == std::vector<float>{0, 1, -0.5, 0});
  CHECK(model->values("layers.0.linear_attn.norm.weight", 2) == std::vector<float>{1, 2});
  const std::vector<float> a_log = model->values("layers.0.linear_attn.A_log", kValueHeads);
  for (int head = 0; head < kValueHeads; ++head) CHECK(std::exp(a_log[head]) == doctest::Approx(head + 1));
}

TEST_CASE_FIXTURE(GgufFixture, "GGUF's tiled value heads come back in order") {
  const auto model = open_model(write());
  const std::string gdn = "layers.0.linear_attn.";
  for (const auto& [name, rows] : std::map<std::string, int>{
           {"in_proj_qkv", kQkRows + kValueRows}, {"in_proj_z", kValueRows}, {"in_proj_a", kValueHeads}}) {
    const StoredMatrix matrix = model->matrix(gdn + name + ".weight", rows, 1);
    for (int row = 0; row < rows; ++row) REQUIRE(decoded_row(matrix, row)[0] == row);
  }
  constexpr int kConvValues = (kQkRows + kValueRows) * kConvTaps;
  CHECK(model->values(gdn + "conv1d.weight", kConvValues) == counting(kConvValues));
  CHECK(model->values(gdn + "dt_bias", kValueHeads) == counting(kValueHeads));
  CHECK(model->matrix(gdn + "out_proj.weight", 1, kValueRows).column_heads == std::vector{0, 3, 1, 4, 2, 5});
}

TEST_CASE_FIXTURE(GgufFixture, "each GGUF type id is recognised, at the file's own alignment") {
  using enum BlockType;
  file.alignment = 256;
  file.keys["general.alignment"] = integer(256);
  for (const auto& [id, type] :
       std::map<int, BlockType>{{0, kF32}, {1, kF16}, {8, kQ8_0}, {12, kQ4_K}, {13, kQ5_K}, {14, kQ6_K}, {30, kBF16}}) {
    file.tensors["output.weight"] = {2, 256, std::string(stored_bytes(type, 256), 'a'), id};
    file.tensors["output.weight"].data.resize(stored_bytes(type, 512), 'b');
    const auto model = open_model(write());
    const StoredMatrix head = model->matrix("lm_head.weight", 2, 256);
    CHECK_FALSE(model->config().tied_embeddings);
    CHECK(head.type == type);
    CHECK(std::string(reinterpret_cast<const char*>(head.row(1)) - 1, 2) == "ab");
  }
}

TEST_CASE_FIXTURE(GgufFixture, "a rotation applies to the listed tensors, or is refused with the cause") {
  file.keys["prism.hadamard.weight_names"] = texts({"token_embd.weight"});
  file.keys["prism.hadamard.block_size"] = integer(2);
  file.keys["prism.hadamard.sign_widths"] = integers({2, kHidden});
  file.keys["prism.hadamard.sign_values"] = integers({1, 1, -1, 1, 1, -1});
  const auto input = [&] { return open_model(write())->matrix("embed_tokens.weight", 8, kHidden).input; };
  CHECK(input() == InputMap{.factors = {-1, 1, 1, -1}, .hadamard_size = 2});
  CHECK(open_model(write())->matrix("layers.0.linear_attn.in_proj_qkv.weight", kQkRows + kValueRows, 1).input.empty());

  const Gguf good = file;
  const auto check_key = [&](const std::string& key, const std::string& value, const char* mention) {
    file.keys["prism.hadamard." + key] = value;
    CHECK_THROWS_WITH(input(), doctest::Contains(mention));
    file = good;
  };
  check_key("block_size", integer(3), "block_size is 3");
  check_key("block_size", integer(8), "not whole blocks of its rotation");
  check_key("version", integer(9), "version is 9");
  check_key("transform", text("fourier"), "fourier");
  check_key("sign_values", integers({1, 1, 0, 1, 1, 1}), "neither 1 nor -1");
  check_key("sign_widths", integers({2, 8}), "too few signs");
  check_key("sign_widths", integers({4}), "too many signs");
  check_key("sign_widths", integers({6}), "no signs for tensor token_embd.weight");

  file.keys["prism.hadamard.sign_mode"] = text("identity");
  CHECK(input() == InputMap{.hadamard_size = 2});
}

TEST_CASE_FIXTURE(GgufFixture, "the MTP layer is read from the model's file") {
  add_mtp_layer(file);
  check_mtp_layer(*open_model(write()));
}

TEST_CASE_FIXTURE(GgufFixture, "the MTP layer is read from a file of its own") {
  Gguf side = file;
  side.tensors.clear();
  side.add("token_embd.weight", 8, std::vector<float>(32, -1));
  add_mtp_layer(side);
  const auto side_path = folder.write("mtp-model.gguf", side.bytes());

  const auto model = open_model(write(), side_path);
  check_mtp_layer(*model);
  CHECK(decoded_row(model->matrix("embed_tokens.weight", 8, kHidden), 0) == counting(kHidden));
  check_refused(side_path, "only the MTP layer");

  side.keys["qwen35.embedding_length"] = integer(2 * kHidden);
  const auto other_path = folder.write("mtp-other.gguf", side.bytes());
  check_error([&] { return open_model(folder.path() / "model.gguf", other_path); }, "has no MTP layer for");
}

TEST_CASE_FIXTURE(GgufFixture, "a split GGUF file opens from any part, once all are there") {
  Gguf second;
  second.tensors.insert(file.tensors.extract("output_norm.weight"));
  file.keys["split.count"] = second.keys["split.count"] = bytes_of(2) + bytes_of<std::uint16_t>(2);
  const auto first_path = folder.write("a b-00001-of-00002.gguf", file.bytes());
  check_refused(first_path, "a b-00002-of-00002.gguf is missing");
  check_refused(write(), "Keep the parts' names");

  const auto second_path = folder.write("a b-00002-of-00002.gguf", second.bytes());
  for (const auto& path : {first_path, second_path}) CHECK(open_model(path)->values("norm.weight", kHidden)[1] == 1);

  second.keys["split.no"] = integer(2);
  check_refused(folder.write("a b-00002-of-00002.gguf", second.bytes()), "is not part 2");
  check_refused(folder.write("renamed.gguf", second.bytes()), "a later part");
}

TEST_CASE_FIXTURE(GgufFixture, "an unusable GGUF file is refused with the cause") {
  const auto check_key = [&](const std::string& key, const std::string& value, const char* mention) {
    file = small_model();
    file.keys[key] = value;
    check_refused(write(), mention);
  };
  check_key("general.architecture", text("gemma3"), "gemma3");
  check_key("general.architecture", text("clip"), "--mmproj");
  check_key("general.alignment", integer(0), "alignment");
  check_key("qwen35.attention.key_length", integer(128), "head size of 128");
  check_key("qwen35.attention.head_count_kv", integer(0), "head count");
  check_key("qwen35.attention.head_count_kv", integer(5), "equal groups");
  check_key("qwen35.block_count", integer(3), "layer 2 is missing");
  check_key("qwen35.embedding_length", text("4"), "qwen35.embedding_length has an unexpected type");
  check_key("qwen35.rope.scaling.type", text("longrope"), "longrope");
  check_key("tokenizer.ggml.token_type", integers({1}), "tokens and their types");

  file = small_model();
  file.tensors["output.weight"] = {1, 256, std::string(136, 0), 144};
  check_refused(write(), "output.weight as type 144");
  file.tensors["output.weight"] = {1, 100, std::string(144, 0), 12};
  check_refused(write(), "not whole blocks");
  file.tensors["output.weight"] = {1ULL << 32, 1ULL << 32, ""};
  check_refused(write(), "impossible shape");

  check_refused(folder.write("pointer.gguf", "version https://git-lfs.github.com/spec/v1\n"), "LFS");
  check_refused(folder.write("page.gguf", "<html>"), "not a GGUF file");
  check_refused(folder.path() / "absent.gguf", "No such file");
}

TEST_CASE_FIXTURE(GgufFixture, "a tensor that is missing or of another shape is named") {
  const auto model = open_model(write());
  check_error([&] { return model->matrix("layers.1.mlp.up_proj.weight", 16, 4); }, "blk.1.ffn_up.weight");
  check_error([&] { return model->matrix("embed_tokens.weight", 4, 8); }, "is 8 x 4, not 4 x 8");
  check_error([&] { return model->values("norm.weight", 5); }, "4 values, not 5");
}

TEST_CASE_FIXTURE(GgufFixture, "a GGUF file that is cut anywhere is reported as truncated") {
  const auto path = write();
  for (auto size = std::filesystem::file_size(path); size > 0;) {
    size -= 1 + size / 100;
    std::filesystem::resize_file(path, size);
    check_refused(path, "truncated");
  }
}

TEST_CASE_FIXTURE(GgufFixture, "a GGUF header with a wrong byte either opens or gives an Error") {
  const std::string intact = file.bytes();
  std::mt19937 random(1);
  int refused = 0;
  for (std::size_t position = 0; position < intact.find("token_embd.weight") + 50; ++position) {
    std::string bytes = intact;
    bytes[position] = static_cast<char>(random());
    try {
      const TextAssets assets = open_model(folder.write("model.gguf", bytes))->text_assets();
      CHECK_FALSE(assets.tokens.empty());
    } catch (const Error&) {
      ++refused;
    }
  }
  CHECK(refused > 0);
}

}  // namespace
}  // namespace tandem::small_gguf
