// The configuration and tokenizer files of a Hugging Face checkpoint, whether in a folder or inside another file.
// `model` is the path that errors name.
#pragma once

#include <filesystem>
#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>

#include "common/model/model_file.hpp"

namespace tandem {

/// Multimodal checkpoints nest the language model's settings; text-only ones do not.
const nlohmann::json& text_config(const nlohmann::json& root);

/// The text model's geometry, without what only its tensors can tell.
ModelConfig read_model_config(const std::filesystem::path& model, const nlohmann::json& root);

/// Empty unless it is a tower that Tandem can run. The model still reads text then.
VisionConfig read_vision_config(const nlohmann::json& vision, int text_hidden_size);

/// The contents of a file such as "tokenizer.json", or nothing if the model lacks it.
using FindFile = std::function<std::optional<std::string>(const std::string& name)>;

TextAssets read_text_assets(const std::filesystem::path& model, const ModelConfig& config, const FindFile& find);

}  // namespace tandem
