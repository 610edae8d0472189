#include "kernels/cpu/memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <limits>
#include <string>
#include <string_view>

#include "common/error.hpp"

namespace tandem::kernels::cpu {
namespace {

constexpr std::size_t kHeaderBytes = 256;  ///< Holds the length of the mapping, and keeps the alignment.
constexpr std::size_t kUnlimited = std::numeric_limits<std::size_t>::max();

void unmap(std::byte* data) {
  std::size_t length = 0;
  std::memcpy(&length, data - kHeaderBytes, sizeof(length));
  munmap(data - kHeaderBytes, length);
}

/// The number after `name` in a file of names and numbers, or 0.
std::size_t read_field(const std::string& path, std::string_view name) {
  std::ifstream file(path);
  std::string word;
  while (file >> word && word != name) continue;
  std::size_t value = 0;
  file >> value;
  return value;
}

/// Where one version of control groups keeps its figures.
struct CgroupFiles {
  std::string_view marker;  ///< Comes before the group's path in /proc/self/cgroup.
  const char* root;
  const char* limit;
  const char* anonymous;  ///< Fields of memory.stat: what cannot be dropped to make room.
  const char* shared;
};

constexpr CgroupFiles kCgroupVersions[] = {
    {":memory:", "/sys/fs/cgroup/memory", "/memory.limit_in_bytes", "total_rss", "total_shmem"},
    {"0::", "/sys/fs/cgroup", "/memory.max", "anon", "shmem"},
};

std::string own_group(const CgroupFiles& files) {
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::size_t marker = line.find(files.marker);
    if (marker != std::string::npos) return line.substr(marker + files.marker.size());
  }
  return "";
}

std::size_t room_in_group(const CgroupFiles& files, const std::string& group) {
  const std::string folder = files.root + group;
  std::size_t limit = 0;
  if (!(std::ifstream(folder + files.limit) >> limit)) return kUnlimited;
  const std::string statistics = folder + "/memory.stat";
  return limit - std::min(limit, read_field(statistics, files.anonymous) + read_field(statistics, files.shared));
}

}  // namespace

Memory map_zeroed(std::size_t bytes) {
  const std::size_t length = kHeaderBytes + bytes;
  void* mapping = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) {
    throw Error("There is no room for " + std::to_string(bytes >> 20U) +
                " MiB more in host memory. Close other programs, or lower --kv-capacity.");
  }
  std::memcpy(mapping, &length, sizeof(length));
  return {static_cast<std::byte*>(mapping) + kHeaderBytes, unmap};
}

std::size_t available_bytes() {
  std::size_t room = read_field("/proc/meminfo", "MemAvailable:") * 1024;
  for (const CgroupFiles& files : kCgroupVersions) {
    room = std::min(room, room_in_group(files, ""));
    for (std::string group = own_group(files); group.starts_with('/'); group.resize(group.rfind('/'))) {
      room = std::min(room, room_in_group(files, group));
    }
  }
  return room;
}

}  // namespace tandem::kernels::cpu
