// The tensors in a folder's safetensors files, with no knowledge of what they mean.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "common/os/mapped_file.hpp"

namespace tandem::safetensors {

struct Tensor {
  MappedFile file;
  std::string name;  ///< As the file spells it.
  std::string dtype;
  std::vector<std::uint64_t> shape;
  int rows = 0;  ///< All dimensions but the last.
  int columns = 0;
  std::span<const std::byte> bytes;  ///< As many as the shape needs, unless the dtype is unknown.

  [[nodiscard]] std::size_t elements() const { return std::size_t{1} * rows * columns; }
  /// Throws Error unless it has that shape.
  void expect_shape(int wanted_rows, int wanted_columns) const;
  [[noreturn]] void throw_unreadable_type() const;
};

/// Names are as ModelFile takes them.
class Shards {
 public:
  explicit Shards(const std::filesystem::path& folder);

  /// Null if there is none.
  [[nodiscard]] const Tensor* find(const std::string& name) const;
  /// Throws Error if there is none.
  [[nodiscard]] const Tensor& at(const std::string& name) const;
  [[nodiscard]] const std::map<std::string, Tensor>& all() const { return tensors_; }

  /// Replaces each tensor that stacks the `count` routed experts by views of it, named as if each expert were apart.
  void unstack_experts(int count);

 private:
  void add_unlisted_mtp(const std::filesystem::path& shard);

  std::filesystem::path folder_;
  std::map<std::string, Tensor> tensors_;
};

}  // namespace tandem::safetensors
