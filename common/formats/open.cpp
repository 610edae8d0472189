#include "common/formats/open.hpp"

#include "common/error.hpp"
#include "common/formats/checks.hpp"
#include "common/formats/gguf/model.hpp"
#include "common/formats/ninfer/container.hpp"
#include "common/formats/ninfer/model.hpp"
#include "common/formats/safetensors/model.hpp"

namespace tandem {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void throw_without_config(const fs::path& folder) {
  const std::string advice = "Give a whole safetensors folder, or a GGUF or .ninfer file itself";
  for (const std::string_view extension : {".gguf", ".ninfer"}) {
    for (const fs::path& path : files_with_extension(folder, extension)) {
      if (path.filename().native().starts_with("mmproj")) continue;
      throw Error(folder.string() + " has no config.json. " + advice + ", such as " + path.string());
    }
  }
  throw Error(folder.string() + " has no config.json. " + advice + ".");
}

void refuse_mtp_file(const fs::path& mtp_path) {
  if (!mtp_path.empty()) throw Error(mtp_path.string() + " can supply the MTP layer only to a GGUF model.");
}

}  // namespace

std::unique_ptr<ModelFile> open_model(const fs::path& path, const fs::path& mtp_path) {
  std::error_code cause;
  const fs::file_status status = fs::status(path, cause);
  if (cause) throw Error("Cannot read " + path.string() + ": " + cause.message() + ".");

  if (fs::is_directory(status) || has_extension(path, ".safetensors")) {
    const fs::path folder = fs::is_directory(status) ? path : fs::absolute(path).parent_path();
    if (!is_listed(folder / "config.json")) throw_without_config(folder);
    refuse_mtp_file(mtp_path);
    return safetensors::open(folder);
  }
  const MappedFile file(path);
  if (!ninfer::has_magic(file)) return open_gguf_model(path, mtp_path);
  refuse_mtp_file(mtp_path);
  return ninfer::open(file);
}

}  // namespace tandem
