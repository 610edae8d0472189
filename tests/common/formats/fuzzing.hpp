// What the readers' fuzz targets share. Their inputs are headers. The weights are filler.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "common/model/tensor_table.hpp"

namespace tandem::fuzz {

inline constexpr int kSampleHidden = 128;
inline constexpr std::size_t kFillerBytes = 1'200'000;
inline constexpr std::string_view kSectionBreak = "\n----\n";

inline constexpr std::string_view kSampleConfig = R"("model_type":"qwen3_5_text","hidden_size":128,"vocab_size":128,
"intermediate_size":256,"head_dim":256,"num_hidden_layers":2,"layer_types":["linear_attention","full_attention"],
"num_attention_heads":1,"num_key_value_heads":1,"linear_num_key_heads":1,"linear_num_value_heads":2,"eos_token_id":2,
"linear_key_head_dim":128,"linear_value_head_dim":128,"linear_conv_kernel_dim":4,"rms_norm_eps":1e-6,
"max_position_embeddings":4096,"rope_parameters":{"rope_theta":1e7})";
inline constexpr std::string_view kSampleTokenizer =
    R"({"model":{"vocab":{"a":0,"b":1,"ab":2},"merges":[["a","b"]]},"added_tokens":[{"id":3,"content":"<|im_end|>"}]})";

/// The matrices of a model with that config.
std::vector<TensorSpec> sample_matrices();

/// Few blind edits leave a header whole enough to reach the later checks. So each sample also has a short seed, which
/// stands for it with a few of its numbers, strings or bytes replaced.
std::vector<std::string> with_short_seeds(std::vector<std::string> samples);
/// The input that a short one stands for. Any other comes back as it is.
std::string expand(std::string_view input, const std::vector<std::string>& samples);

/// Exactly `count`; the missing ones are empty.
std::vector<std::string_view> sections_of(std::string_view input, std::size_t count);

/// `start`, then fixed noise. It is far shorter than kFillerBytes, to which add_zeros() brings a file at no cost.
std::string filler(std::string_view start);
std::filesystem::path add_zeros(const std::filesystem::path& file);

/// Writes into a folder that lasts as long as the process.
std::filesystem::path write_file(const std::string& name, std::string_view bytes);

/// Opens the model, and reads its tokens, its small tensors, and the first and last row of each matrix.
void read_model(const std::filesystem::path& path);

template <typename T>
std::string raw(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof(T)};
}

}  // namespace tandem::fuzz
