// Keeps restarted workers from serving other weights than those that open requests and the cache began with.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/error.hpp"
#include "common/os/file_stamp.hpp"

namespace tandem::cluster {

/// Unlike other faults, trying again will not mend it.
class ModelChanged : public Error {
 public:
  explicit ModelChanged(const std::string& path)
      : Error(path + " has changed since the model was loaded; start the server again to use it") {}
};

/// The files that the first workers read, as they were then.
class ModelFiles {
 public:
  explicit ModelFiles(const std::vector<std::string>& paths = {});

  /// Throws ModelChanged if one was written to or replaced. One that is missing is left for the workers to report,
  /// since a network disk may come back.
  void require_unchanged() const;
  /// Throws ModelChanged unless new workers read these files and no others.
  void require_same(const std::vector<std::string>& paths) const;
  [[nodiscard]] std::uint64_t bytes() const;

 private:
  std::map<std::string, std::optional<FileStamp>> stamps_;
};

}  // namespace tandem::cluster
