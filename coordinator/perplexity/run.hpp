// What a model made of a text, and the file that keeps it for a later comparison.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "proto/messages.hpp"

namespace tandem::perplexity {

/// Window i reads `size` tokens from token i * `stride` on, and scores what no earlier window has.
struct Windows {
  int size = 0;
  int stride = 0;

  bool operator==(const Windows&) const = default;
};

struct Run {
  std::string model;
  Windows windows;
  std::vector<int> tokens;
  std::vector<proto::Sample> scores;  ///< Of each token but the first.
};

class RunWriter {
 public:
  /// Throws Error now, before the long run, if the path cannot be written or holds anything but a saved run.
  explicit RunWriter(std::filesystem::path path);

  /// The file appears whole or not at all.
  void save(const Run& run) const;

 private:
  std::filesystem::path path_;
  std::filesystem::path unfinished_;
};

/// Throws Error for a file that is not a whole saved run.
Run load_run(const std::filesystem::path& path);

}  // namespace tandem::perplexity
