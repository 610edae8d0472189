#include <doctest/doctest.h>

#include <map>

#include "common/formats/open.hpp"
#include "tests/common/formats/files.hpp"

namespace tandem {
namespace {

namespace fs = std::filesystem;

/// The members of a text model's config, without the braces.
const std::string kGeometry = R"("hidden_size": 2, "intermediate_size": 16, "vocab_size": 8, "head_dim": 256,
  "num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"], "eos_token_id": 2,
  "num_attention_heads": 12, "num_key_value_heads": 2, "linear_num_key_heads": 2, "linear_num_value_heads": 6,
  "linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_conv_kernel_dim": 4, "rms_norm_eps": 1e-6,
  "max_position_embeddings": 4096, "rope_parameters": {"rope_theta": 10000000, "partial_rotary_factor": 0.25})";

/// A file with one tensor.
std::string shard(const std::string& name, const std::string& dtype, const std::string& shape,
                  const std::string& data) {
  const std::string header = R"({"__metadata__": {"format": "pt"}, ")" + name + R"(": {"dtype": ")" + dtype +
                             R"(", "shape": )" + shape + R"(, "data_offsets": [0, )" + std::to_string(data.size()) +
                             "]}}";
  return bytes_of<std::uint64_t>(header.size()) + header + data;
}

struct Checkpoint : ModelFolder {
  Checkpoint() {
    write_config("");
    write("model.safetensors",
          shard("model.language_model.embed_tokens.weight", "F32", "[8, 2]", bytes_of(counting(16))));
    write("tokenizer.json", R"({"model": {"vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"], "ab a"]},
      "added_tokens": [{"id": 3, "content": "<|im_end|>", "special": true}]})");
  }

  /// Members in `changes` replace those of the same name.
  void write_config(const std::string& changes) const {
    write("config.json",
          R"({"model_type": "qwen3_5", "tie_word_embeddings": true, "text_config": {)" + kGeometry + changes + "}}");
  }
};

TEST_CASE_FIXTURE(Checkpoint, "a safetensors folder gives its geometry and tensors") {
  const auto model = open_model(path() / "");
  const ModelConfig& config = model->config();
  CHECK(model->name() == path().filename().string());
  CHECK(config.layers == std::vector{LayerKind::kGdn, LayerKind::kAttention});
  CHECK(std::vector{config.hidden_size, config.mlp_size, config.vocab_rows, config.max_positions} ==
        std::vector{2, 16, 8, 4096});
  CHECK(std::vector{config.query_heads, config.kv_heads, config.gdn_key_heads, config.gdn_value_heads} ==
        std::vector{12, 2, 2, 6});
  CHECK(config.rope_theta == 1e7F);
  CHECK(config.tied_embeddings);
  CHECK_FALSE(config.has_mtp);
  CHECK(decoded_row(model->matrix("embed_tokens.weight", 8, 2), 3) == std::vector<float>{6, 7});
  CHECK(open_model(path() / "model.safetensors")->config().vocab_rows == 8);
}

TEST_CASE_FIXTURE(Checkpoint, "a text-only checkpoint opens from several shards") {
  write("config.json", R"({"model_type": "qwen3_5_text", )" + kGeometry + "}");
  write("model.safetensors.index.json", R"({"weight_map": {"x": "1.safetensors", "y": "2.safetensors"}})");
  write("1.safetensors", shard("model.layers.0.linear_attn.conv1d.weight", "BF16", "[1, 1, 2]",
                               bytes_of(std::vector<std::uint16_t>{0x3F80, 0xC000})));
  check_refused(path(), "2.safetensors is missing");

  write("2.safetensors", shard("mtp.fc.weight", "F16", "[1, 1]", bytes_of<std::uint16_t>(0x4200)));
  const auto model = open_model(path());
  CHECK(model->config().has_mtp);
  CHECK_FALSE(model->config().tied_embeddings);
  CHECK(model->values("layers.0.linear_attn.conv1d.weight", 2) == std::vector<float>{1, -2});
  CHECK(decoded_row(model->matrix("mtp.fc.weight", 1, 1), 0)[0] == 3);
}

TEST_CASE_FIXTURE(Checkpoint, "a hub snapshot of symlinks opens under its repository's name") {
  const ModelFolder cache;
  const fs::path snapshot = cache.path() / "models--Qwen--Qwen3.5-0.8B/snapshots/abc";
  fs::create_directories(snapshot);
  for (const auto& file : fs::directory_iterator(path())) fs::create_symlink(file, snapshot / file.path().filename());
  const auto model = open_model(snapshot);
  CHECK(model->name() == "Qwen3.5-0.8B");
  CHECK(model->text_assets().tokens.size() == 4);
}

TEST_CASE_FIXTURE(Checkpoint, "text assets are gathered from all of a checkpoint's files") {
  write("generation_config.json", R"({"eos_token_id": [1, 3]})");
  write("tokenizer_config.json", R"({"chat_template": "from the config", "added_tokens_decoder": {
    "3": {"content": "<|im_end|>", "special": true}, "4": {"content": "<think>", "special": false}}})");
  const TextAssets assets = open_model(path())->text_assets();
  CHECK(assets.tokens == std::vector<std::string>{"a", "b", "ab", "<|im_end|>", "<think>"});
  REQUIRE(assets.added.size() == 2);
  CHECK(assets.added[0].special);
  CHECK_FALSE(assets.added[1].special);
  CHECK(assets.merges == decltype(assets.merges){{"a", "b"}, {"ab", "a"}});
  CHECK(assets.stop_tokens == std::vector{1, 2, 3});
  CHECK(assets.chat_template == "from the config");

  write("chat_template.jinja", "from its own file");
  CHECK(open_model(path())->text_assets().chat_template == "from its own file");
}

TEST_CASE_FIXTURE(Checkpoint, "files that went through Windows open") {
  const std::string mark = "\xEF\xBB\xBF";
  write("config.json", mark + "{\r\n" + R"("model_type": "qwen3_5_text", )" + kGeometry + "\r\n}\r\n");
  write("chat_template.jinja", mark + "one\r\ntwo");
  fs::rename(path() / "model.safetensors", path() / "MODEL.SAFETENSORS");
  const auto model = open_model(path() / "MODEL.SAFETENSORS");
  CHECK(model->text_assets().chat_template == "one\ntwo");
  CHECK(model->values("embed_tokens.weight", 16) == counting(16));
}

TEST_CASE_FIXTURE(Checkpoint, "a tensor of an unknown type is named when it is needed") {
  write("model.safetensors", shard("model.embed_tokens.weight", "F8_E5M2", "[1, 8]", "12345678"));
  check_error([&] { return open_model(path())->matrix("embed_tokens.weight", 1, 8); },
              "embed_tokens.weight as F8_E5M2");
  write("model.safetensors", shard("model.embed_tokens.weight", "F8_E4M3", "[1, 8]", "12345678"));
  check_error([&] { return open_model(path())->matrix("embed_tokens.weight", 1, 8); },
              "no tensor embed_tokens.weight_scale");
}

TEST_CASE_FIXTURE(Checkpoint, "a config that states YaRN gives its factor and the trained positions") {
  for (const char* rope :
       {R"(, "rope_scaling": {"type": "yarn", "factor": 4, "original_max_position_embeddings": 1024})",
        R"(, "rope_parameters": {"rope_theta": 1e7, "rope_type": "yarn", "truncate": true,
                                "original_max_position_embeddings": 1024})"}) {
    write_config(rope);
    CHECK(open_model(path())->config().yarn_factor == 4);
    CHECK(open_model(path())->config().max_positions == 1024);
  }
}

TEST_CASE_FIXTURE(Checkpoint, "prefixes may repeat") {
  write("2.safetensors",
        shard("model.language_model.language_model.language_model.norm.weight", "F32", "[2]", bytes_of(counting(2))));
  CHECK(open_model(path())->values("norm.weight", 2) == counting(2));
}

TEST_CASE_FIXTURE(Checkpoint, "a shard that the index omits supplies only missing MTP tensors") {
  write("model.safetensors.index.json", R"({"weight_map": {"x": "model.safetensors", "y": "listed.safetensors"}})");
  write("listed.safetensors", shard("mtp.norm.weight", "F32", "[1]", bytes_of(1.0F)));
  write("mtp.safetensors", shard("mtp.fc.weight", "F32", "[1, 1]", bytes_of(3.0F)));
  write("stale.safetensors", shard("mtp.norm.weight", "F32", "[1]", bytes_of(2.0F)));
  write("head.safetensors", shard("lm_head.weight", "F32", "[1]", bytes_of(2.0F)));
  write("partial.safetensors", "cut");
  const auto model = open_model(path());
  CHECK(model->config().has_mtp);
  CHECK(model->config().tied_embeddings);
  CHECK(model->values("mtp.norm.weight", 1)[0] == 1);
}

TEST_CASE_FIXTURE(Checkpoint, "the 1 that MLX adds to zero-centred norms is taken off") {
  const std::map<std::string, float> norms = {{"language_model.model.norm.weight", 2},
                                              {"language_model.model.layers.1.self_attn.k_norm.weight", 2},
                                              {"language_model.model.layers.0.linear_attn.norm.weight", 3},
                                              {"language_model.mtp.pre_fc_norm_hidden.weight", 2},
                                              {"mtp.norm.weight", 3}};
  for (const auto& [name, read] : norms) write(name + ".safetensors", shard(name, "F32", "[1]", bytes_of(3.0F)));
  for (const bool is_mlx : {false, true}) {
    write("conv.safetensors", shard("language_model.model.layers.0.linear_attn.conv1d.weight", "F32",
                                    is_mlx ? "[1, 4, 1]" : "[1, 1, 4]", bytes_of(counting(4))));
    const auto model = open_model(path());
    CHECK(model->values("layers.0.linear_attn.conv1d.weight", 4) == counting(4));
    for (const auto& [name, read] : norms) {
      const std::size_t prefix = name.rfind("model.");
      CHECK(model->values(name.substr(prefix == std::string::npos ? 0 : prefix + 6), 1)[0] == (is_mlx ? read : 3));
    }
  }
}

TEST_CASE_FIXTURE(Checkpoint, "a tensor of a folder's trunk that would not be used is named") {
  const auto add = [&](const std::string& name, float value) {
    write("2.safetensors", shard(name, "F32", "[1]", bytes_of(value)));
  };
  for (const std::string name : {"model.layers.1.self_attn.q_proj.bias", "layers.2.mlp.up_proj.weight", "lm_head.bias",
                                 "model.layers.0.self_attn.q_proj.weight", "model.embed_tokens.pre_quant_scale",
                                 "model.layers.0.mlp.up_proj.lora_A.weight", "model.language_model.gate.weight"}) {
    add(name, 1);
    check_refused(path(), ("it has a tensor " + name).c_str());
  }
  for (const char* harmless : {"model.layers.1.self_attn.q_proj.bias", "model.layers.1.self_attn.k_proj.k_scale",
                               "model.layers.0.mlp.up_proj.input_global_scale", "model.rotary_emb.inv_freq",
                               "model.visual.merger.norm.bias", "mtp.layers.1.mlp.up_proj.weight", "score.weight"}) {
    add(harmless, 0);
    CHECK_NOTHROW(open_model(path()));
  }
}

TEST_CASE_FIXTURE(Checkpoint, "safetensors that share bytes are refused") {
  const std::string header = R"({"a": {"dtype": "F16", "shape": [2], "data_offsets": [0, 4]},
                                 "b": {"dtype": "F16", "shape": [2], "data_offsets": [2, 6]}})";
  write("2.safetensors", bytes_of<std::uint64_t>(header.size()) + header + "123456");
  check_refused(path(), "overlap: a and b");
}

TEST_CASE("an unusable safetensors folder is refused with the cause") {
  const auto check_file = [](const std::string& name, const std::string& bytes, const char* mention) {
    const Checkpoint checkpoint;
    checkpoint.write(name, bytes);
    check_refused(checkpoint.path(), mention);
  };
  const std::string intact = shard("x", "F32", "[2]", "12345678");
  check_file("model.safetensors", intact.substr(0, intact.size() - 1), "truncated");
  check_file("model.safetensors", intact.substr(0, 20), "truncated");
  check_file("model.safetensors", "", "truncated");
  check_file("model.safetensors", shard("x", "F32", "[1]", "12345678"), "does not fit its shape");
  check_file("model.safetensors", shard("x", "F32", "[-1]", "1234"), "is -1");
  check_file("model.safetensors", shard("x", "F32", "[65536, 65536, 1]", "1234"), "impossible shape");
  check_file("model.safetensors.index.json", R"({"weight_map": {"x": "../model.safetensors"}})", "elsewhere");
  check_file("model.safetensors", "version https://git-lfs.github.com/spec/v1\n", "LFS");
  check_file("config.json", R"({"model_type": "qwen3_next"})", "qwen3_next");
  check_file("config.json", "{", "config.json is damaged");
  check_file("tokenizer.json", R"({"model": {"vocab": {"a": 8}}})", "no embedding row");

  const Checkpoint checkpoint;
  const auto check_scheme = [&](const std::string& settings, const char* mention) {
    checkpoint.write_config(R"(, "quantization_config": {)" + settings + "}");
    check_refused(checkpoint.path(), mention);
  };
  check_scheme(R"("quant_method": "bitsandbytes")", "bitsandbytes");
  check_scheme(R"("quant_method": "awq", "version": "gemv")", "gemv");
  check_scheme(R"("quant_method": "gptq", "checkpoint_format": "marlin")", "marlin");
  check_scheme(R"("quant_method": "compressed-tensors",
    "transform_config": {"config_groups": {"R4": {"apply": [{"location": "input"}]}}})",
               "transform");
  checkpoint.write_config(R"(, "hidden_size": 4294967298)");
  check_refused(checkpoint.path(), "4294967298");
  checkpoint.write_config(R"(, "rope_parameters": {"rope_theta": 1e7, "rope_type": "dynamic"})");
  check_refused(checkpoint.path(), "dynamic");
  checkpoint.write_config(R"(, "rope_scaling": {"type": "yarn", "factor": 2, "attention_factor": 1})");
  check_refused(checkpoint.path(), "attention_factor 1");
  checkpoint.write("config.json", R"({"model_type": "qwen3_5_text"})");
  check_refused(checkpoint.path(), "layout that Tandem does not know: key 'rope_parameters' not found");
  checkpoint.write("config.json", R"({"model_type": "qwen3_5_text", "quantization": {"bits": 4}, )" + kGeometry + "}");
  check_refused(checkpoint.path(), "MLX");
  check_refused(ModelFolder().path(), "no config.json");
}

}  // namespace
}  // namespace tandem
