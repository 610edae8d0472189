// A vision tower on disk: inside a model's own files, or in an mmproj GGUF file.
#pragma once

#include <string>
#include <vector>

#include "common/model/config.hpp"

namespace tandem {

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

}  // namespace tandem
