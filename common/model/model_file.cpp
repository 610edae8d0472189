#include "common/model/model_file.hpp"

#include "common/error.hpp"
#include "common/model/gguf_model.hpp"
#include "common/model/safetensors_model.hpp"

namespace tandem {

std::unique_ptr<ModelFile> open_model(const std::filesystem::path& path, const std::filesystem::path& mtp_path) {
  std::error_code cause;
  const std::filesystem::file_status status = std::filesystem::status(path, cause);
  if (cause) throw Error("Cannot read " + path.string() + ": " + cause.message() + ".");

  const bool is_shard = path.extension() == ".safetensors";
  if (!is_shard && !std::filesystem::is_directory(status)) return open_gguf_model(path, mtp_path);

  const std::filesystem::path folder = is_shard ? std::filesystem::absolute(path).parent_path() : path;
  if (!std::filesystem::exists(folder / "config.json", cause)) {
    throw Error(folder.string() + " has no config.json. Give a whole safetensors folder, or a GGUF file itself.");
  }
  if (!mtp_path.empty()) throw Error(mtp_path.string() + " can supply the MTP layer only to a GGUF model.");
  return open_safetensors_model(folder);
}

}  // namespace tandem
