#include "coordinator/cluster/start_cache.hpp"

#include <spdlog/spdlog.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <nlohmann/json.hpp>
#include <system_error>

#include "common/error.hpp"
#include "common/os/process.hpp"

namespace tandem::cluster {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

/// It is part of the file's name too, so that builds with different formats leave each other's files alone.
constexpr int kFormatVersion = 1;

/// A model's name may hold any bytes.
std::string to_text(const json& value) { return value.dump(2, ' ', false, json::error_handler_t::replace); }

json to_json(const StartKey& key) {
  return {{"cards", key.cards}, {"build", key.build}, {"model", key.model}, {"ranks", key.ranks}};
}

fs::path absolute_path_in(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && *value == '/' ? value : "";
}

}  // namespace

fs::path StartCache::default_folder() {
  if (const fs::path cache = absolute_path_in("XDG_CACHE_HOME"); !cache.empty()) return cache / "tandem";
  const fs::path home = absolute_path_in("HOME");
  return home.empty() ? home : home / ".cache" / "tandem";
}

StartCache::StartCache(const fs::path& folder, StartKey key, CacheKind kind) : key_(std::move(key)), kind_(kind) {
  const std::size_t hash = std::hash<std::string>()(to_text(to_json(key_)));
  if (!folder.empty()) path_ = folder / fmt::format("{}-v{}-{:016x}.json", kind.name, kFormatVersion, hash);
}

std::optional<std::string> StartCache::read() const {
  std::error_code unreachable;
  if (!fs::exists(path_, unreachable)) return std::nullopt;
  try {
    const json stored = json::parse(std::ifstream(path_));
    if (stored.at("version") != kFormatVersion || to_text(stored.at("key")) != to_text(to_json(key_))) {
      throw Error("it is for something else");
    }
    return stored.at(kind_.field).get<std::string>();
  } catch (const std::exception& error) {
    spdlog::warn("Ignoring {}: {}", path_.string(), error.what());
    return std::nullopt;
  }
}

void StartCache::write(const std::string& finding) const {
  const fs::path partial = fmt::format("{}.{}.partial", path_.string(), process_id());
  try {
    if (path_.empty()) throw Error("there is no home folder");
    fs::create_directories(path_.parent_path());
    std::ofstream file(partial);
    file << to_text({{"version", kFormatVersion}, {"key", to_json(key_)}, {kind_.field, finding}}) << '\n';
    file.close();
    if (!file) throw std::system_error(errno, std::generic_category(), partial.string());
    fs::rename(partial, path_);
  } catch (const std::exception& error) {
    std::error_code ignored;
    fs::remove(partial, ignored);
    spdlog::warn("The next start will {} again ({}); set XDG_CACHE_HOME to a writable folder", kind_.work,
                 error.what());
  }
}

void StartCache::erase() const {
  std::error_code absent;
  fs::remove(path_, absent);
}

}  // namespace tandem::cluster
