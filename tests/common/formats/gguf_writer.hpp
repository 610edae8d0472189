// Makes GGUF files for the readers' tests.
#pragma once

#include <cstdint>
#include <map>

#include "common/limits.hpp"
#include "tests/common/formats/files.hpp"

namespace tandem {

inline std::string counted(const std::string& text) { return bytes_of<std::uint64_t>(text.size()) + text; }

// Values, with their type ids.
inline std::string integer(std::uint32_t value) { return bytes_of(4) + bytes_of(value); }
inline std::string real(float value) { return bytes_of(6) + bytes_of(value); }
inline std::string text(const std::string& value) { return bytes_of(8) + counted(value); }
inline std::string integers(const std::vector<int>& values) {
  return bytes_of(9) + bytes_of(5) + bytes_of<std::uint64_t>(values.size()) + bytes_of(values);
}
inline std::string texts(const std::vector<std::string>& values) {
  std::string bytes = bytes_of(9) + bytes_of(8) + bytes_of<std::uint64_t>(values.size());
  for (const std::string& value : values) bytes += counted(value);
  return bytes;
}

struct GgufWriter {
  struct Tensor {
    std::uint64_t rows = 0;
    std::uint64_t columns = 0;
    std::string data;
    int type_id = 0;
    int shift = 0;  ///< Added to the offset that the header states.
  };

  std::map<std::string, std::string> keys;
  std::map<std::string, Tensor> tensors;
  std::size_t alignment = 32;

  void add(const std::string& name, std::size_t rows, const std::vector<float>& values) {
    tensors[name] = {rows, values.size() / rows, bytes_of(values)};
  }

  [[nodiscard]] std::string bytes() const {
    std::string header = "GGUF" + bytes_of(3) + bytes_of<std::uint64_t>(tensors.size());
    header += bytes_of<std::uint64_t>(keys.size());
    for (const auto& [key, value] : keys) header += counted(key) + value;
    std::string data;
    for (const auto& [name, tensor] : tensors) {
      data.resize(round_up(data.size(), alignment));
      header += counted(name) + bytes_of(2) + bytes_of(tensor.columns) + bytes_of(tensor.rows);
      header += bytes_of(tensor.type_id) + bytes_of<std::uint64_t>(data.size() + tensor.shift);
      data += tensor.data;
    }
    header.resize(round_up(header.size(), alignment));
    return header + data;
  }
};

}  // namespace tandem
