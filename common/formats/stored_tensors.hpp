#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "common/model/model_file.hpp"
#include "common/os/mapped_file.hpp"

namespace tandem {

/// The tensors of one model as its files store them. It keeps those files mapped.
class StoredTensors {
 public:
  /// `model` is the path that errors name.
  explicit StoredTensors(std::filesystem::path model) : model_(std::move(model)) {}

  /// Checks that the tensor lies inside `file` and returns its size in bytes.
  /// `shape` has the contiguous dimension last. A later tensor of the same name replaces an earlier one.
  std::size_t add(const std::string& name, BlockType type, const std::vector<std::uint64_t>& shape,
                  const MappedFile& file, std::uint64_t offset);

  [[nodiscard]] bool contains(const std::string& name) const { return tensors_.contains(name); }
  [[nodiscard]] int rows(const std::string& name) const { return find(name).matrix.rows; }
  [[nodiscard]] StoredMatrix matrix(const std::string& name, int rows, int columns) const;
  [[nodiscard]] std::vector<float> values(const std::string& name, int count) const;

 private:
  struct Tensor {
    StoredMatrix matrix;  ///< All dimensions but the last count as rows.
    MappedFile file;
  };

  [[nodiscard]] const Tensor& find(const std::string& name) const;

  std::filesystem::path model_;
  std::map<std::string, Tensor> tensors_;
};

}  // namespace tandem
