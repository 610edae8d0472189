// Opens a DFlash2 drafter, in whichever format it is stored.
#pragma once

#include <filesystem>
#include <memory>

#include "common/model/dflash_file.hpp"
#include "common/model/model_file.hpp"

namespace tandem {

/// `path` is a safetensors folder, a GGUF file, or a .ninfer model with a drafter inside. Throws Error unless Tandem
/// can run that drafter, and it fits `target`.
std::unique_ptr<DflashFile> open_dflash(const std::filesystem::path& path, const ModelFile& target);

/// Whether the model at `path` has a drafter inside.
bool holds_dflash(const std::filesystem::path& path);

}  // namespace tandem
