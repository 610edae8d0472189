#include "coordinator/cli/commands/drafter_choice.hpp"

#include <spdlog/spdlog.h>

#include "common/error.hpp"
#include "common/formats/open.hpp"

namespace tandem::cli {
namespace {

using proto::DrafterKind;

/// Reopens the model with the first of its source's MTP files that fits, and notes that file's path.
void add_mtp_file(hub::ModelSource& source, std::unique_ptr<ModelFile>& file, std::string& mtp_path) {
  for (const std::filesystem::path& path : source.mtp_files()) {
    try {
      file = open_model(source.path(), path);
      mtp_path = path;
      spdlog::info("Taking the MTP layer from {}; --mtp FILE names another", mtp_path);
      return;
    } catch (const Error& error) {
      spdlog::warn("Passing over an MTP file: {}", error.what());
    }
  }
  spdlog::info("The model has no MTP layer; a GGUF model can take one from an mtp-*.gguf file, with --mtp FILE");
}

}  // namespace

std::unique_ptr<ModelFile> open_with_drafter(hub::ModelSource* source, ModelOptions& options) {
  const bool is_off = options.speculation.mode == "off";
  proto::DrafterSpec& drafter = options.cluster.model.drafter = {.path = is_off ? "" : options.mtp_path};
  std::unique_ptr<ModelFile> file = source != nullptr ? open_model(source->path(), drafter.path)
                                                      : make_synthetic_model(options.cluster.model.synthetic_layers);
  if (!is_off && !file->config().has_mtp) add_mtp_file(*source, file, drafter.path);
  if (!is_off && file->config().has_mtp) drafter.kind = DrafterKind::kMtp;
  drafter.as_stored = options.mtp_as_stored && drafter.is_layer();
  if (is_off && !options.mtp_path.empty()) spdlog::warn("--mtp has no effect with --spec off");
  if (options.mtp_as_stored && !drafter.is_layer())
    spdlog::warn("--mtp-as-stored has no effect: no MTP layer is in use");
  return file;
}

std::vector<std::pair<std::string_view, std::string>> list_drafters(const ModelFile& file, const TextAssets& text) {
  std::string mtp = file.config().has_mtp ? "yes" : "no";
  if (file.config().has_draft_head) {
    mtp += fmt::format(", with a draft head of {} tokens",
                       text.draft_tokens.empty() ? text.tokens.size() : text.draft_tokens.size());
  }
  return {{name_of(DrafterKind::kMtp), mtp}};
}

}  // namespace tandem::cli
