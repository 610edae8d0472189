#include "coordinator/hub/cache.hpp"

#include <algorithm>
#include <fstream>
#include <functional>
#include <random>
#include <utility>

#include "common/error.hpp"
#include "coordinator/hub/terminal.hpp"

namespace tandem::hub {
namespace {

namespace fs = std::filesystem;

/// Replaces `path` in one step, so that another process never sees it half made.
void replace(const fs::path& path, const std::function<void(const fs::path&)>& create) {
  fs::create_directories(path.parent_path());
  const fs::path temporary = path.string() + "." + std::to_string(std::random_device()()) + ".tmp";
  create(temporary);
  fs::rename(temporary, path);
}

}  // namespace

Cache::Cache(const fs::path& root, std::string repository) {
  const std::string name = "models--" + repository.replace(repository.find('/'), 1, "--");
  folder_ = root / name;
  locks_ = root / ".locks" / name;
}

fs::path Cache::model_path(const Snapshot& chosen) const {
  const fs::path folder = folder_ / "snapshots" / chosen.commit;
  const std::string& first = chosen.files.at(0).path;
  return is_model_file(first) ? folder / first : folder;
}

bool Cache::has_blob(const File& file) const {
  return fs::exists(blob(file)) && fs::file_size(blob(file)) == file.size;
}

std::vector<File> Cache::missing_files(const Snapshot& snapshot) const {
  std::vector<File> files = snapshot.files;
  std::erase_if(files, [&](const File& file) {
    return has_blob(file) || fs::exists(folder_ / "snapshots" / snapshot.commit / file.path);
  });
  return files;
}

std::uint64_t Cache::missing_bytes(std::span<const File> missing) const {
  std::uint64_t bytes = 0;
  for (const File& file : missing) {
    std::error_code absent;
    const std::uint64_t partial = fs::file_size(partial_blob(file), absent);
    bytes += file.size - (absent || partial > file.size ? 0 : partial);
  }
  return bytes;
}

void Cache::prepare(std::uint64_t bytes) const {
  fs::create_directories(folder_ / "blobs");
  fs::create_directories(locks_);
  const std::uint64_t available = fs::space(folder_ / "blobs").available;
  if (bytes > available) {
    throw Error("the download needs " + format_bytes(bytes) + ", but " + folder_.parent_path().string() + " has " +
                format_bytes(available) + " free; make room, or set HF_HOME to a folder on a larger disk");
  }
}

void Cache::publish(const Snapshot& snapshot) const {
  for (const File& file : snapshot.files) {
    const fs::path link = folder_ / "snapshots" / snapshot.commit / file.path;
    if (fs::exists(link)) continue;
    const fs::path target = blob(file).lexically_relative(link.parent_path());
    replace(link, [&](const fs::path& path) { fs::create_symlink(target, path); });
  }
  if (main_commit() == snapshot.commit) return;
  replace(folder_ / "refs" / "main", [&](const fs::path& path) {
    if (std::ofstream(path) << snapshot.commit << std::flush) return;
    fs::remove(path);
    throw Error("cannot write " + path.string());
  });
}

std::vector<Snapshot> Cache::snapshots() const {
  std::error_code absent;
  const fs::directory_iterator listing(folder_ / "snapshots", absent);
  std::vector<fs::path> folders(begin(listing), end(listing));
  std::erase_if(folders, [](const fs::path& folder) { return !fs::is_directory(folder); });
  std::ranges::sort(folders, std::greater{}, [main = main_commit()](const fs::path& folder) {
    return std::pair(folder.filename() == main, fs::last_write_time(folder));
  });

  std::vector<Snapshot> snapshots;
  for (const fs::path& folder : folders) {
    Snapshot& snapshot = snapshots.emplace_back(Snapshot{.commit = folder.filename()});
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
      if (entry.is_regular_file())
        snapshot.files.push_back({entry.path().lexically_relative(folder), entry.file_size()});
    }
  }
  return snapshots;
}

std::string Cache::main_commit() const {
  std::string commit;
  std::ifstream(folder_ / "refs" / "main") >> commit;
  return commit;
}

}  // namespace tandem::hub
