// Opens a model or a vision tower, in whichever format it is stored.
#pragma once

#include <filesystem>
#include <memory>

#include "common/model/model_file.hpp"
#include "common/model/vision_file.hpp"

namespace tandem {

/// Opens a GGUF file, a .ninfer file or a safetensors folder. `mtp_path`, if not empty, is a GGUF file that supplies
/// the MTP layer.
std::unique_ptr<ModelFile> open_model(const std::filesystem::path& path, const std::filesystem::path& mtp_path = {});

std::unique_ptr<VisionFile> open_mmproj(const std::filesystem::path& path);

/// The tower in `mmproj_path` or, if that is empty, the model's own or an mmproj file beside it. `model`, which was
/// opened from `model_path`, must outlive the result. Throws Error if there is no tower that fits it.
std::unique_ptr<VisionFile> open_vision(const std::filesystem::path& model_path, const ModelFile& model,
                                        const std::filesystem::path& mmproj_path);

}  // namespace tandem
