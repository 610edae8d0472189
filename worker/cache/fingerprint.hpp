#pragma once

#include <cstdint>
#include <map>
#include <string_view>

#include "common/model/model_file.hpp"

namespace tandem::worker {

/// A model file that remembers which tensors were asked for, so that a cache can be keyed by their contents.
class FingerprintedFile final : public ModelFile {
 public:
  explicit FingerprintedFile(std::unique_ptr<ModelFile> file) : file_(std::move(file)) {}

  [[nodiscard]] const ModelConfig& config() const override { return file_->config(); }
  [[nodiscard]] std::string name() const override { return file_->name(); }
  [[nodiscard]] TextAssets text_assets() const override { return file_->text_assets(); }
  [[nodiscard]] StoredMatrix matrix(const std::string& name, int rows, int columns) const override;
  [[nodiscard]] std::vector<float> values(const std::string& name, int count) const override;

  /// The tensors that are asked for from here on do not count.
  void freeze() { is_frozen_ = true; }
  /// A hash of `layout` and of every byte of those tensors.
  [[nodiscard]] std::uint64_t fingerprint(std::string_view layout) const;

 private:
  std::unique_ptr<ModelFile> file_;
  bool is_frozen_ = false;
  mutable std::map<std::string, std::pair<int, int>> matrix_shapes_;
  mutable std::map<std::string, int> value_counts_;
};

}  // namespace tandem::worker
