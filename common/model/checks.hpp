// What every reader checks, whatever the format. `model` is the path that errors name.
#pragma once

#include <filesystem>
#include <string>

#include "common/model/model_file.hpp"

namespace tandem {

[[noreturn]] void throw_other_architecture(const std::filesystem::path& model, const std::string& architecture);

/// Throws Error for a file that asks for RoPE scaling such as YaRN, since plain RoPE would give other results.
[[noreturn]] void throw_scaled_rope(const std::filesystem::path& model, const std::string& setting);

/// The sizes that the kernels are built for, as a file states them.
struct FixedSizes {
  int head_dim = 0;
  int rotary_dim = 0;
  int gdn_key_dim = 0;
  int gdn_value_dim = 0;
  int conv_taps = 0;
};

void check_geometry(const std::filesystem::path& model, const ModelConfig& config, const FixedSizes& sizes);

/// Checks the ids against the model's tables, and adds the stop tokens that files often leave out.
void complete_text_assets(const std::filesystem::path& model, const ModelConfig& config, TextAssets& assets);

/// Splits a merge that is written as "left right".
std::pair<std::string, std::string> split_merge(const std::filesystem::path& model, const std::string& merge);

}  // namespace tandem
