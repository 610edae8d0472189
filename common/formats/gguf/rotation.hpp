// The `prism.hadamard.` keys, by which the Bonsai files say which matrices are stored for a rotated input.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "common/formats/gguf/container.hpp"
#include "common/quant/input_map.hpp"

namespace tandem {

class GgufRotation {
 public:
  /// A file without the keys rotates nothing.
  explicit GgufRotation(const GgufFile& file);

  /// Of the tensor with this GGUF name.
  [[nodiscard]] InputMap input_of(const std::string& name, int columns) const;
  /// Whether this tensor, though a GDN output, has its value heads in the model's own order.
  [[nodiscard]] bool is_untiled(const std::string& name) const { return untiled_ && names_.contains(name); }

 private:
  void read_signs(const GgufFile& file);

  std::filesystem::path path_;
  std::set<std::string> names_;
  int size_ = 1;
  bool has_signs_ = false;
  bool untiled_ = false;
  std::map<int, std::vector<float>> signs_;  ///< By the matrix's columns.
};

}  // namespace tandem
