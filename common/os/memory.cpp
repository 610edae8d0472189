#include "common/os/memory.hpp"

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <fstream>
#include <limits>
#include <string>
#include <string_view>

#include "common/os/file.hpp"

namespace tandem {
namespace {

constexpr std::size_t kHeaderBytes = 256;  ///< Holds the length of a private mapping, and keeps the alignment.
constexpr std::size_t kUnlimited = std::numeric_limits<std::size_t>::max();

SharedMemory map_shared(int descriptor, std::size_t offset, std::size_t bytes, int access) {
  const int flags = descriptor < 0 ? MAP_SHARED | MAP_ANONYMOUS : MAP_SHARED;
  void* mapping = mmap(nullptr, bytes, access, flags, descriptor, static_cast<off_t>(offset));
  if (mapping == MAP_FAILED) throw_system_error("map " + std::to_string(bytes >> 20U) + " MiB into memory");
  return {static_cast<std::byte*>(mapping), [bytes](std::byte* data) { munmap(data, bytes); }};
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

std::byte* map_zeroed_pages(std::size_t bytes) {
  const std::size_t length = kHeaderBytes + bytes;
  void* mapping = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  std::memcpy(mapping, &length, sizeof(length));
  return static_cast<std::byte*>(mapping) + kHeaderBytes;
}

void unmap_pages(std::byte* pages) {
  std::size_t length = 0;
  std::memcpy(&length, pages - kHeaderBytes, sizeof(length));
  munmap(pages - kHeaderBytes, length);
}

SharedMemory map_for_reading(int descriptor, std::size_t bytes) { return map_shared(descriptor, 0, bytes, PROT_READ); }

SharedMemory grow_and_map(int descriptor, std::size_t file_bytes, std::size_t offset, std::size_t bytes) {
  if (ftruncate(descriptor, static_cast<off_t>(file_bytes)) != 0) {
    throw_system_error("share " + std::to_string(bytes >> 20U) + " MiB of host memory");
  }
  return map_shared(descriptor, offset, bytes, PROT_READ | PROT_WRITE);
}

SharedMemory map_for_children(std::size_t bytes) { return map_shared(-1, 0, bytes, PROT_READ | PROT_WRITE); }

void discard_shared_pages(void* pages, std::size_t bytes) { madvise(pages, bytes, MADV_REMOVE); }

void wait_for_change(std::uint32_t& shared_word, std::uint32_t seen) {
  syscall(SYS_futex, &shared_word, FUTEX_WAIT, seen, nullptr, nullptr, 0);
}

void wake_waiters(std::uint32_t& shared_word) {
  syscall(SYS_futex, &shared_word, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

std::size_t available_host_bytes() {
  std::size_t room = read_field("/proc/meminfo", "MemAvailable:") * 1024;
  for (const CgroupFiles& files : kCgroupVersions) {
    room = std::min(room, room_in_group(files, ""));
    for (std::string group = own_group(files); group.starts_with('/'); group.resize(group.rfind('/'))) {
      room = std::min(room, room_in_group(files, group));
    }
  }
  return room;
}

std::size_t resident_bytes() { return read_field("/proc/self/status", "VmRSS:") * 1024; }

}  // namespace tandem
