// What the readers' tests share.
#pragma once

#include <doctest/doctest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <string>
#include <vector>

#include "common/error.hpp"
#include "common/formats/open.hpp"
#include "common/model/model_file.hpp"

namespace tandem {

class ModelFolder {
 public:
  ModelFolder() {
    std::string pattern = std::filesystem::temp_directory_path() / "tandem-model-XXXXXX";
    REQUIRE(::mkdtemp(pattern.data()) != nullptr);
    path_ = pattern;
  }
  ModelFolder(const ModelFolder&) = delete;
  ModelFolder& operator=(const ModelFolder&) = delete;
  ~ModelFolder() { std::filesystem::remove_all(path_); }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  std::filesystem::path write(const std::string& name, const std::string& bytes) const {
    std::ofstream(path_ / name, std::ios::binary) << bytes;
    return path_ / name;
  }

 private:
  std::filesystem::path path_;
};

template <typename T>
std::string bytes_of(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof(T)};
}

template <typename T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

/// 0, 1, 2 and so on, so that each value tells where it came from.
inline std::vector<float> counting(std::size_t count) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), 0.0F);
  return values;
}

inline std::vector<float> decoded_row(const StoredMatrix& matrix, int row) {
  std::vector<float> values(matrix.columns);
  matrix.decode_row(row, values);
  return values;
}

template <typename Action>
void check_error(const Action& action, const char* mention) {
  CHECK_THROWS_WITH_AS(action(), doctest::Contains(mention), Error);
}

inline void check_refused(const std::filesystem::path& model, const char* mention) {
  check_error([&] { return open_model(model)->text_assets(); }, mention);
}

}  // namespace tandem
