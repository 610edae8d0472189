// From the command line's MODEL to a model on disk.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace tandem::hub {

/// A model and the files that go with it. What the hub cache holds is used as it is, and a newer upload is announced in
/// the log. Progress goes to stderr. A signal may end the process at any point: the next start resumes.
class ModelSource {
 public:
  /// `model` is a file, a folder or a Hugging Face id, `owner/repo[:quant]`. An empty one is chosen by `gpu_bytes`, the
  /// free memory that each rank has to itself (empty on the CPU); if that takes a download of many gigabytes, it asks
  /// on the terminal first. `update` fetches a newer upload. Throws Error with the cause and the fix.
  explicit ModelSource(const std::string& model, std::span<const std::uint64_t> gpu_bytes = {}, bool update = false);
  ~ModelSource();

  /// What `open_model` takes.
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  /// The mmproj file of a GGUF model from the hub. Empty for any other model, or if the repository has none.
  std::filesystem::path projector();
  /// Files that may hold the MTP layer that a GGUF model lacks, best first. A failed download is only logged.
  std::vector<std::filesystem::path> mtp_files();
  /// For a drafter that is named like a model, by a path or by an id.
  static std::filesystem::path drafter(const std::string& name, bool update);

 private:
  class Remote;

  std::unique_ptr<Remote> remote_;  ///< Null for a local model.
  std::filesystem::path path_;
};

}  // namespace tandem::hub
