// The GGUF container: keys and tensors, with no knowledge of any model.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "common/formats/gguf/tensors.hpp"
#include "common/os/mapped_file.hpp"

namespace tandem {

/// Values stay in the file until they are asked for. The getters throw Error for a missing key or another type.
class GgufFile {
 public:
  explicit GgufFile(const std::filesystem::path& path);

  [[nodiscard]] const std::filesystem::path& path() const { return file_.path(); }

  [[nodiscard]] bool has(const std::string& key) const { return value_offsets_.contains(key); }
  [[nodiscard]] int integer(const std::string& key) const;
  [[nodiscard]] int integer_or(const std::string& key, int absent) const { return has(key) ? integer(key) : absent; }
  [[nodiscard]] float real(const std::string& key) const;
  [[nodiscard]] std::string text(const std::string& key) const;
  /// A single integer counts as a list of one.
  [[nodiscard]] std::vector<int> integers(const std::string& key) const;
  [[nodiscard]] std::vector<std::string> texts(const std::string& key) const;

  /// Adds the tensors whose names start with `prefix`, from this file and from the other parts if it is split.
  void add_tensors(GgufTensors& table, std::string_view prefix = "") const;

 private:
  [[nodiscard]] std::uint64_t value_offset(const std::string& key) const;

  MappedFile file_;
  std::map<std::string, std::uint64_t> value_offsets_;  ///< Where each key's type and value start.
  GgufDirectory directory_;
};

/// The part of a split file that has the keys; any other path comes back as it is.
std::filesystem::path first_gguf_part(const std::filesystem::path& path);

}  // namespace tandem
