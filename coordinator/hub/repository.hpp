// The names in a Hugging Face repository, and which of its files make up a model.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tandem::hub {

struct ModelId {
  /// Reads `owner/repo[:quant]`, also after `hf.co/`, or the URL of a repository or a file. Nothing for other text.
  static std::optional<ModelId> parse(std::string_view text);

  std::string repository;  ///< `owner/repo`.
  std::string quant;       ///< Empty leaves the choice to `select_files`.
};

struct File {
  std::string path;  ///< Within the repository.
  std::uint64_t size = 0;
  /// Hexadecimal: the SHA-256 of a large file's contents, or a small file's Git blob id. It names the cached blob.
  std::string hash{};
};

/// A repository's files at one commit.
struct Snapshot {
  std::string commit;
  std::vector<File> files{};
};

/// The parts of one GGUF or .ninfer model in their order, or a safetensors folder's weights, configuration and
/// tokenizer.
/// Throws Error, with the quants on offer, unless `id` picks exactly one whole model.
std::vector<File> select_files(const ModelId& id, std::span<const File> files);

/// The same for a DFlash2 drafter, which may lie beside a model, and has no tokenizer.
std::vector<File> select_drafter_files(const ModelId& id, std::span<const File> files);

/// The vision projector, in F16 if there is a choice, since the tower computes in that. Empty if there is none.
std::vector<File> select_projector(std::span<const File> files);

/// The GGUF files that by their names may hold the MTP layer of the model at `model_path`, best first.
std::vector<File> select_mtp_files(std::string_view model_path, std::span<const File> files);

/// Whether it is named as a file that holds only an MTP layer, `mtp-*.gguf`.
bool is_mtp_file(std::string_view path);

/// Whether the names are equal but for a `-mtp`, which marks the version of a model that has the MTP layer.
bool is_same_model(std::string_view path, std::string_view other_path);

/// Whether the name is that of a GGUF or .ninfer file.
bool is_model_file(std::string_view path);

/// Throws Error if a name that the hub gave could lead out of the cache.
void check_names(const Snapshot& snapshot);

}  // namespace tandem::hub
