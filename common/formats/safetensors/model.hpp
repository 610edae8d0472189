#pragma once

#include <filesystem>
#include <memory>

#include "common/model/model_file.hpp"

namespace tandem::safetensors {

/// Opens a Hugging Face checkpoint: config.json, the safetensors shards and the tokenizer's files.
std::unique_ptr<ModelFile> open(const std::filesystem::path& folder);

}  // namespace tandem::safetensors
