#include "coordinator/cluster/model_files.hpp"

#include <algorithm>

namespace tandem::cluster {

ModelFiles::ModelFiles(const std::vector<std::string>& paths) {
  for (const std::string& path : paths) stamps_[path] = stamp_of(path);
}

void ModelFiles::require_unchanged() const {
  for (const auto& [path, first] : stamps_) {
    if (const std::optional<FileStamp> now = stamp_of(path); now && now != first) throw ModelChanged(path);
  }
}

void ModelFiles::require_same(const std::vector<std::string>& paths) const {
  for (const std::string& path : paths) {
    if (!stamps_.contains(path)) throw ModelChanged(path);
  }
  for (const auto& [path, first] : stamps_) {
    if (std::ranges::count(paths, path) == 0) throw ModelChanged(path);
  }
}

std::uint64_t ModelFiles::bytes() const {
  std::uint64_t sum = 0;
  for (const auto& [path, stamp] : stamps_) sum += stamp ? stamp->bytes : 0;
  return sum;
}

}  // namespace tandem::cluster
