#include "coordinator/hub/resolve.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <functional>
#include <optional>

#include "common/ascii.hpp"
#include "common/os/file.hpp"
#include "coordinator/hub/default_model.hpp"
#include "coordinator/hub/download.hpp"
#include "coordinator/hub/terminal.hpp"

namespace tandem::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t kUnaskedBytes = 2'000'000'000;  ///< The most to download of a model that nobody named.

constexpr std::chrono::seconds kCheckTimeout{3};  ///< For a listing that the start can do without.
constexpr std::chrono::seconds kListingTimeout{15};

/// Picks from a snapshot's files. It may throw Error, or pick none.
using Select = std::function<std::vector<File>(std::span<const File>)>;

void ask_before_download(const std::string& model, std::uint64_t bytes, const fs::path& cache) {
  const std::string question = fmt::format("Download {} ({}) into {}?", model, format_bytes(bytes), cache.string());
  if (has_terminal() && confirm(question)) return;
  throw Error(fmt::format("no MODEL was given. Pass {} to download it ({}), {} for a small model, or a file or folder",
                          model, format_bytes(bytes), kSmallModel));
}

std::string advise_on_cache(const FileError& error) {
  return fmt::format("cannot use the hub cache at {}; set HF_HOME to a folder that you can write", error.what());
}

bool is_gguf(const fs::path& path) { return to_lower(path.extension().string()) == ".gguf"; }

bool has_path(std::span<const File> files, const std::string& path) {
  return std::ranges::count(files, path, &File::path) > 0;
}

/// The files beside a model and in `MTP/` there. A split model has a folder of its own, so the one above counts too.
std::vector<File> neighbours(const fs::path& model) {
  std::vector<fs::path> folders{fs::absolute(model).parent_path()};
  if (model.filename().string().find("-of-") != std::string::npos) folders.push_back(folders[0].parent_path());
  std::vector<File> files;
  for (const fs::path& folder : folders) {
    for (const char* subfolder : {"", "MTP", "mtp"}) {
      std::error_code unreadable;
      for (const fs::directory_entry& entry : fs::directory_iterator(folder / subfolder, unreadable)) {
        if (entry.is_regular_file(unreadable)) files.push_back({entry.path(), entry.file_size(unreadable)});
      }
    }
  }
  return files;
}

}  // namespace

/// One repository, on the hub and in the cache.
class ModelSource::Remote {
 public:
  enum class Role : std::uint8_t { kModel, kDefaultModel, kProjector, kMtp };

  Remote(const ModelId& id, bool update) : id_(id), update_(update) {}

  /// Empty if the repository has no such file.
  fs::path obtain(Role role, const Select& select) {
    std::optional<Snapshot> cached;
    std::string cause;
    try {
      cached = find_cached(select);
      return from_hub(role, select, cached);
    } catch (const fs::filesystem_error& error) {
      cause = advise_on_cache(FileError(error.path1(), error.code().message()));
    } catch (const FileError& error) {
      cause = advise_on_cache(error);
    } catch (const Error& error) {
      cause = error.what();
    }
    if (!cached) throw Error(cause);
    if (!settings_.offline) spdlog::warn("using the cached copy of {}: {}", name_of(*cached), cause);
    return cache_.model_path(*cached);
  }

  [[nodiscard]] bool is_offline() const { return settings_.offline; }

 private:
  /// May replace `cached` by a better match.
  fs::path from_hub(Role role, const Select& select, std::optional<Snapshot>& cached) {
    const Snapshot& offered = listing(update_ || (!cached && role != Role::kMtp));
    const Snapshot wanted{offered.commit, select(offered.files)};
    if (wanted.files.empty()) return cached ? cache_.model_path(*cached) : fs::path();
    check_names(wanted);

    bool is_newer = cached && cached->commit != wanted.commit;
    if (const std::string& path = wanted.files[0].path;
        cached && is_model_file(path) && cached->files[0].path != path) {
      // The cache lacks some of the repository's files, so the same id may pick another one there.
      const auto exact = find_cached(
          [&](std::span<const File> files) { return has_path(files, path) ? select(files) : std::vector<File>(); });
      if (exact) cached = exact;
      const std::string& held = cached->files[0].path;
      const bool is_other_quant = has_path(offered.files, held) && !is_same_model(held, path);
      if (is_other_quant && (role == Role::kProjector || role == Role::kMtp)) return cache_.model_path(*cached);
      is_newer = !is_other_quant && (held != path || cached->commit != wanted.commit);
    }

    const std::vector<File> missing = cache_.missing_files(wanted);
    const std::uint64_t bytes = cache_.missing_bytes(missing);
    if (!missing.empty()) {
      if (is_newer && !update_) {
        spdlog::info("the hub has a newer upload of {} ({} to download); --update-model fetches it", name_of(wanted),
                     format_bytes(bytes));
        return cache_.model_path(*cached);
      }
      if (role == Role::kDefaultModel && bytes > kUnaskedBytes) ask_before_download(name(), bytes, settings_.cache);
      cache_.prepare(bytes);
      for (const File& file : missing) download(client_, cache_, wanted.commit, file);
    }
    cache_.publish(wanted);
    return cache_.model_path(wanted);
  }

  /// A listing that the start does not need gets one short try, for all files together.
  const Snapshot& listing(bool needed) {
    if (settings_.offline) throw Error("it is not in the cache, and HF_HUB_OFFLINE is set; unset it to download");
    if (!listing_ && !needed && !listing_failure_.empty()) throw Error(listing_failure_);
    for (int failures = 1; !listing_; ++failures) {
      try {
        listing_ = client_.list(needed ? kListingTimeout : kCheckTimeout);
      } catch (const TransientError& error) {
        listing_failure_ = error.what();
        if (!needed || error.unreachable) throw;
        pause_or_give_up(error, failures);
      }
    }
    return *listing_;
  }

  [[nodiscard]] std::optional<Snapshot> find_cached(const Select& select) const {
    for (const Snapshot& snapshot : cache_.snapshots()) {
      try {
        if (std::vector<File> files = select(snapshot.files); !files.empty()) return Snapshot{snapshot.commit, files};
      } catch (const Error& error) {
        spdlog::debug("cached snapshot {}: {}", snapshot.commit, error.what());
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] std::string name() const { return id_.repository + (id_.quant.empty() ? "" : ":") + id_.quant; }
  [[nodiscard]] std::string name_of(const Snapshot& chosen) const {
    return is_model_file(chosen.files[0].path) ? chosen.files[0].path : name();
  }

  ModelId id_;
  bool update_;
  Settings settings_ = Settings::from_environment();
  Cache cache_{settings_.cache, id_.repository};
  Client client_{settings_, id_.repository};
  std::optional<Snapshot> listing_;
  std::string listing_failure_;
};

ModelSource::ModelSource(const std::string& model, std::span<const std::uint64_t> gpu_bytes, bool update)
    : path_(model) {
  std::error_code cause;
  if (fs::exists(model, cause)) {
    if (update) spdlog::warn("--update-model has no effect: {} is a local path", model);
    return;
  }
  const DefaultModel fallback = default_model(gpu_bytes);
  const std::string name = model.empty() ? fallback.id : model;
  const std::optional<ModelId> id = ModelId::parse(name);
  if (!id) {
    throw Error(fmt::format("{}: {}. MODEL is a file, a folder or a Hugging Face id, owner/repo[:quant]", name,
                            cause ? cause.message() : "no such file or folder"));
  }
  if (model.empty()) spdlog::info("no MODEL was given, so {} is chosen: {}", name, fallback.reason);
  remote_ = std::make_unique<Remote>(*id, update);
  if (update && remote_->is_offline()) spdlog::warn("--update-model has no effect while HF_HUB_OFFLINE is set");
  try {
    path_ = remote_->obtain(model.empty() ? Remote::Role::kDefaultModel : Remote::Role::kModel,
                            std::bind_front(select_files, *id));
  } catch (const Error& error) {
    if (model.empty()) throw;
    throw Error(fmt::format("{} is no local path, and cannot be downloaded: {}", name, error.what()));
  }
}

ModelSource::~ModelSource() = default;

fs::path ModelSource::projector() {
  try {
    return remote_ && is_gguf(path_) ? remote_->obtain(Remote::Role::kProjector, select_projector) : fs::path();
  } catch (const Error& error) {
    throw Error(fmt::format("--vision needs the model's mmproj file, which cannot be downloaded: {}", error.what()));
  }
}

fs::path ModelSource::drafter(const std::string& name, bool update) {
  std::error_code cause;
  if (fs::exists(name, cause)) return name;
  const std::optional<ModelId> id = ModelId::parse(name);
  if (!id) {
    throw Error(fmt::format("{}: {}. --draft-model is a file, a folder or a Hugging Face id, owner/repo[:quant]", name,
                            cause ? cause.message() : "no such file or folder"));
  }
  try {
    return Remote(*id, update).obtain(Remote::Role::kModel, std::bind_front(select_drafter_files, *id));
  } catch (const Error& error) {
    throw Error(fmt::format("--draft-model {} is no local path, and cannot be downloaded: {}", name, error.what()));
  }
}

std::vector<fs::path> ModelSource::mtp_files() {
  if (!is_gguf(path_)) return {};
  std::vector<fs::path> paths;
  const auto select_layer = [this](std::span<const File> files) {
    // A twin that holds the whole model again is not worth a download.
    for (const File& file : select_mtp_files(path_.string(), files)) {
      if (is_mtp_file(file.path)) return std::vector{file};
    }
    return std::vector<File>();
  };
  try {
    if (remote_) paths.push_back(remote_->obtain(Remote::Role::kMtp, select_layer));
  } catch (const Error& error) {
    if (!remote_->is_offline()) spdlog::warn("going on without an MTP file from the hub: {}", error.what());
  }
  for (const File& file : select_mtp_files(path_.string(), neighbours(path_))) {
    if (std::ranges::count(paths, fs::path(file.path)) == 0) paths.emplace_back(file.path);
  }
  std::erase(paths, fs::path());
  return paths;
}

}  // namespace tandem::hub
