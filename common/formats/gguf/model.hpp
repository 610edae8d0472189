#pragma once

#include <filesystem>
#include <memory>

#include "common/model/model_file.hpp"

namespace tandem {

/// `path` may be any part of a split file. `mtp_path` is as for open_model.
std::unique_ptr<ModelFile> open_gguf_model(const std::filesystem::path& path, const std::filesystem::path& mtp_path);

}  // namespace tandem
