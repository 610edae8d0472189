#include "coordinator/hub/resolve.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <optional>

#include "coordinator/hub/download.hpp"
#include "coordinator/hub/terminal.hpp"

namespace tandem::hub {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLargeModel = "lmstudio-community/Qwen3.8-27B-GGUF:Q4_K_M";
constexpr const char* kSmallModel = "unsloth/Qwen3.5-0.8B-GGUF:Q8_0";

constexpr std::uint64_t kLargeModelBytes = 16'900'000'000;
constexpr std::uint64_t kRankWorkingBytes = 3'000'000'000;  ///< KV pages, recurrent state and scratch.
constexpr std::uint64_t kUnaskedBytes = 2'000'000'000;      ///< The most to download of a model that nobody named.

void ask_before_download(const std::string& model, std::uint64_t bytes, const fs::path& cache) {
  const std::string question = fmt::format("Download {} ({}) into {}?", model, format_bytes(bytes), cache.string());
  if (has_terminal() && confirm(question)) return;
  throw Error(fmt::format("no MODEL was given. Pass {} to download it ({}), {} for a small model, or a file or folder",
                          model, format_bytes(bytes), kSmallModel));
}

class Resolver {
 public:
  explicit Resolver(const ModelId& id)
      : id_(id), settings_(Settings::from_environment()), cache_(settings_.cache, id.repository) {}

  /// The newest version on the hub, or else the one in the cache.
  [[nodiscard]] fs::path named() const { return from_hub(/*ask=*/false); }

  /// Nobody asked for this model, so a copy in the cache is not brought up to date, unless it may lack something.
  [[nodiscard]] fs::path unnamed() const {
    const std::optional<fs::path> path = id_.with_projector ? std::nullopt : cached();
    return path ? *path : from_hub(/*ask=*/true);
  }

 private:
  [[nodiscard]] fs::path from_hub(bool ask) const {
    if (settings_.offline) return from_cache_instead("HF_HUB_OFFLINE is set; unset it to download");
    const Client client(settings_, id_.repository);
    Snapshot snapshot;
    try {
      snapshot = client.list();
    } catch (const Error& error) {
      return from_cache_instead(error.what());
    }
    snapshot.files = select_files(id_, snapshot.files);
    check_names(snapshot);

    const std::uint64_t bytes = cache_.missing_bytes(snapshot.files);
    if (ask && bytes > kUnaskedBytes) ask_before_download(name(), bytes, settings_.cache);
    if (!std::ranges::all_of(snapshot.files, [this](const File& file) { return cache_.has_blob(file); })) {
      cache_.prepare(bytes);
      for (const File& file : snapshot.files) download(client, cache_, snapshot.commit, file);
    }
    cache_.publish(snapshot);
    return cache_.model_path(snapshot);
  }

  [[nodiscard]] fs::path from_cache_instead(const std::string& cause) const {
    const std::optional<fs::path> path = cached();
    if (!path) throw Error(fmt::format("{} is neither a local path nor in the cache: {}", name(), cause));
    if (!settings_.offline) spdlog::warn("using {} from the cache: {}", name(), cause);
    return *path;
  }

  [[nodiscard]] std::optional<fs::path> cached() const {
    for (const Snapshot& snapshot : cache_.snapshots()) {
      try {
        return cache_.model_path({.commit = snapshot.commit, .files = select_files(id_, snapshot.files)});
      } catch (const Error& error) {
        spdlog::debug("cached snapshot {}: {}", snapshot.commit, error.what());
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] std::string name() const { return id_.repository + (id_.quant.empty() ? "" : ":") + id_.quant; }

  ModelId id_;
  Settings settings_;
  Cache cache_;
};

}  // namespace

std::string default_model(std::span<const std::uint64_t> gpu_bytes) {
  const bool fits =
      !gpu_bytes.empty() && std::ranges::min(gpu_bytes) >= kLargeModelBytes / gpu_bytes.size() + kRankWorkingBytes;
  return fits ? kLargeModel : kSmallModel;
}

fs::path resolve_model(const std::string& model, std::span<const std::uint64_t> gpu_bytes, bool with_projector) {
  std::error_code cause;
  if (fs::exists(model, cause)) return model;
  const std::string name = model.empty() ? default_model(gpu_bytes) : model;
  std::optional<ModelId> id = ModelId::parse(name);
  if (!id) {
    throw Error(fmt::format("{}: {}. MODEL is a file, a folder or a Hugging Face id, owner/repo[:quant]", name,
                            cause ? cause.message() : "no such file or folder"));
  }
  id->with_projector = with_projector;
  try {
    if (!model.empty()) return Resolver(*id).named();
    spdlog::info("no MODEL was given; {} suits this hardware", name);
    return Resolver(*id).unnamed();
  } catch (const fs::filesystem_error& error) {
    throw Error(fmt::format("cannot use the hub cache at {}: {}; set HF_HOME to a folder that you can write",
                            error.path1().string(), error.code().message()));
  }
}

}  // namespace tandem::hub
