#include "coordinator/cli/commands/drafter_choice.hpp"

#include <spdlog/spdlog.h>

#include "common/error.hpp"
#include "common/formats/dflash/open.hpp"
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

/// Its path, which is empty for the synthetic model's, or nothing if there is none.
std::optional<std::string> find_dflash(const hub::ModelSource* source, const ModelOptions& options) {
  const std::string& named = options.drafter_files.draft_model;
  if (!named.empty()) return hub::ModelSource::drafter(named, options.update_model);
  if (source == nullptr) return "";
  if (holds_dflash(source->path())) return source->path();
  spdlog::warn("--spec dflash has no drafter, so mtp takes its place; name one with --draft-model");
  return std::nullopt;
}

void warn_of_unused_flags(const DrafterFiles& files, DrafterKind kind) {
  const auto warn = [&](bool is_given, const char* flag, DrafterKind its_kind) {
    if (is_given && kind != its_kind) spdlog::warn("{} has no effect: {} is not in use", flag, name_of(its_kind));
  };
  warn(!files.draft_model.empty(), "--draft-model", DrafterKind::kDflash);
  warn(!files.mtp_path.empty(), "--mtp", DrafterKind::kMtp);
  warn(files.mtp_as_stored, "--mtp-as-stored", DrafterKind::kMtp);
  if (files.as_stored && kind == DrafterKind::kNone) spdlog::warn("--draft-as-stored has no effect without a drafter");
}

}  // namespace

std::unique_ptr<ModelFile> open_with_drafter(hub::ModelSource* source, ModelOptions& options) {
  const DrafterFiles& files = options.drafter_files;
  const std::string& mode = options.speculation.mode;
  const bool wants_dflash = mode == "dflash" || (mode.empty() && !files.draft_model.empty());
  const std::optional<std::string> dflash = wants_dflash ? find_dflash(source, options) : std::nullopt;
  const bool wants_mtp = mode != "off" && !dflash;

  proto::DrafterSpec& drafter = options.cluster.model.drafter = {.path = wants_mtp ? files.mtp_path : ""};
  std::unique_ptr<ModelFile> file = source != nullptr ? open_model(source->path(), drafter.path)
                                                      : make_synthetic_model(options.cluster.model.synthetic_layers);
  if (dflash) {
    if (source != nullptr) open_dflash(*dflash, *file);  // A wrong one is refused before any worker starts.
    drafter = {.kind = DrafterKind::kDflash, .path = *dflash};
  } else if (wants_mtp) {
    if (!file->config().has_mtp) add_mtp_file(*source, file, drafter.path);
    if (file->config().has_mtp) drafter.kind = DrafterKind::kMtp;
  }
  drafter.as_stored = files.as_stored || (files.mtp_as_stored && drafter.is_layer());
  warn_of_unused_flags(files, drafter.kind);
  return file;
}

std::vector<std::pair<std::string_view, std::string>> list_drafters(const ModelFile& file, const TextAssets& text,
                                                                    const proto::Measure& paths) {
  std::string mtp = file.config().has_mtp ? "yes" : "no";
  if (file.config().has_draft_head) {
    mtp += fmt::format(", with a draft head of {} tokens",
                       text.draft_tokens.empty() ? text.tokens.size() : text.draft_tokens.size());
  }
  const bool is_apart = paths.drafter.kind == DrafterKind::kDflash && paths.drafter.path != paths.model_path;
  const std::string dflash = is_apart ? "yes, in " + paths.drafter.path : holds_dflash(paths.model_path) ? "yes" : "no";
  return {{name_of(DrafterKind::kMtp), mtp}, {name_of(DrafterKind::kDflash), dflash}};
}

}  // namespace tandem::cli
