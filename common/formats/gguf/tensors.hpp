// The tensors of GGUF files: their types, and where their bytes lie.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/os/mapped_file.hpp"
#include "common/quant/stored_matrix.hpp"

namespace tandem {

/// What the header of one file says about its tensors.
struct GgufDirectory {
  struct Record {
    std::string name;
    std::vector<std::uint64_t> shape;  ///< The contiguous dimension last.
    std::uint32_t type_id = 0;
    std::uint64_t offset = 0;  ///< From `data_offset`.
  };

  std::vector<Record> records;  ///< By ascending offset.
  std::uint64_t data_offset = 0;
  std::uint64_t alignment = 0;
};

/// The tensors of one model, which may lie in several files. It keeps those files mapped.
class GgufTensors {
 public:
  /// `model` is the path that errors name.
  explicit GgufTensors(std::filesystem::path model) : model_(std::move(model)) {}

  /// Adds the tensors whose names start with `prefix`. Each must exactly fill the room up to the next one, since a type
  /// id that means something else to the file's writer shows in no other way.
  void add(const MappedFile& file, const GgufDirectory& directory, std::string_view prefix);
  void remove(std::string_view prefix);

  [[nodiscard]] std::vector<std::string> names() const;
  [[nodiscard]] bool contains(const std::string& name) const { return tensors_.contains(name); }
  [[nodiscard]] bool any_starts_with(const std::string& prefix) const;
  [[nodiscard]] int rows(const std::string& name) const { return find(name).rows; }
  [[nodiscard]] std::int64_t count(const std::string& name) const {
    return std::int64_t{rows(name)} * find(name).columns;
  }

  /// `count` rows, from row `first` on, of a tensor that must have the given shape.
  [[nodiscard]] StoredMatrix matrix(const std::string& name, std::pair<int, int> shape, int first, int count) const;
  [[nodiscard]] std::vector<float> values(const std::string& name, int count) const;

 private:
  struct Tensor {
    MappedFile file;
    std::optional<BlockType> type;  ///< Empty for F8_E4M3, which has no blocks.
    int rows = 0;                   ///< All dimensions but the last.
    int columns = 0;
    const std::byte* data = nullptr;

    [[nodiscard]] std::size_t row_bytes() const { return type ? stored_bytes(*type, columns) : columns; }
    [[nodiscard]] StoredMatrix row_range(int first, int count) const;
  };

  [[nodiscard]] const Tensor& find(const std::string& name) const;

  std::filesystem::path model_;
  std::map<std::string, Tensor> tensors_;
};

}  // namespace tandem
