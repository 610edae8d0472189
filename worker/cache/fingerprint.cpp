#include "worker/cache/fingerprint.hpp"

#include <array>

#include "worker/cache/hash.hpp"

namespace tandem::worker {

StoredMatrix FingerprintedFile::matrix(const std::string& name, int rows, int columns) const {
  if (!is_frozen_) matrix_shapes_[name] = {rows, columns};
  return file_->matrix(name, rows, columns);
}

std::vector<float> FingerprintedFile::values(const std::string& name, int count) const {
  if (!is_frozen_) value_counts_[name] = count;
  return file_->values(name, count);
}

std::uint64_t FingerprintedFile::fingerprint(std::string_view layout) const {
  std::uint64_t hash = hash_items(std::array{config().rope_theta, config().rms_epsilon}, hash_items(layout, 0));
  for (const auto& [name, count] : value_counts_) hash = hash_items(file_->values(name, count), hash);
  for (const auto& [name, shape] : matrix_shapes_) {
    const StoredMatrix stored = file_->matrix(name, shape.first, shape.second);
    hash = hash_items(std::array{static_cast<int>(stored.type), stored.rows, stored.columns}, hash);
    if (!stored.writer) hash = hash_bytes({stored.data, stored.file_bytes()}, hash);
    for (const std::span<const std::byte> source : stored.sources) hash = hash_bytes(source, hash);
    if (!stored.row_scales.empty()) hash = hash_items(stored.row_scales, hash);
    if (!stored.input.empty()) {
      hash = hash_items(std::array{stored.input.hadamard_size}, hash);
      hash = hash_items(stored.input.columns, hash_items(stored.input.factors, hash));
    }
  }
  return hash;
}

}  // namespace tandem::worker
