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
  /// Reads `owner/repo[:quant]`; nothing if `text` is not of that form.
  static std::optional<ModelId> parse(std::string_view text);

  std::string repository;       ///< `owner/repo`.
  std::string quant;            ///< Empty leaves the choice to `select_files`.
  bool with_projector = false;  ///< Whether a GGUF model's mmproj file is wanted too.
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

/// Whether the name is that of a GGUF or .ninfer file.
bool is_model_file(std::string_view path);

/// Throws Error if a name that the hub gave could lead out of the cache.
void check_names(const Snapshot& snapshot);

}  // namespace tandem::hub
