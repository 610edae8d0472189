// A vision tower on disk: inside a model's own files, or in an mmproj GGUF file.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "common/model/config.hpp"

namespace tandem {

class ModelFile;

inline constexpr int kPatchPixels = 16;                                   ///< A patch's side.
inline constexpr int kPatchValues = 3 * 2 * kPatchPixels * kPatchPixels;  ///< [channel][frame][y][x].
inline constexpr int kCellPatches = 4;                                    ///< Two by two, merged into one token.
inline constexpr int kMaxVisionHeadDim = 72;

class VisionFile {
 public:
  virtual ~VisionFile() = default;

  [[nodiscard]] virtual const VisionConfig& config() const = 0;
  /// A whole tensor, flattened, by its Hugging Face name after `visual.`, such as `blocks.0.attn.qkv.weight`.
  /// Throws Error if it is missing or of another size.
  [[nodiscard]] virtual std::vector<float> values(const std::string& name, int count) const = 0;
};

std::unique_ptr<VisionFile> open_mmproj(const std::filesystem::path& path);

/// The tower in `mmproj_path` or, if that is empty, the model's own or an mmproj file beside it. `model`, which was
/// opened from `model_path`, must outlive the result. Throws Error if there is no tower that fits it.
std::unique_ptr<VisionFile> open_vision(const std::filesystem::path& model_path, const ModelFile& model,
                                        const std::filesystem::path& mmproj_path);

}  // namespace tandem
