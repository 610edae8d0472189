#include "worker/cache/disk_store.hpp"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>

#include "common/error.hpp"
#include "worker/cache/hash.hpp"

namespace tandem::worker {
namespace {

namespace fs = std::filesystem;

constexpr std::array<char, 8> kMagic{'T', 'A', 'N', 'D', 'E', 'M', 'K', 'V'};
constexpr const char* kUnfinished = ".tmp";

std::string last_error() { return std::generic_category().message(errno); }

void make_private_folder(const fs::path& folder) {
  std::error_code ignored;  // mkdir() reports it.
  fs::create_directories(folder.parent_path(), ignored);
  struct stat status{};
  if ((mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) || lstat(folder.c_str(), &status) != 0) {
    throw Error(fmt::format("cannot create {}: {}; give another --cache-dir", folder.string(), last_error()));
  }
  if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() || chmod(folder.c_str(), S_IRWXU) != 0) {
    throw Error(fmt::format("{} is not a folder of this user's; give another --cache-dir", folder.string()));
  }
}

}  // namespace

struct DiskStore::Header {
  [[nodiscard]] std::uint64_t hash_with(const std::vector<int>& entry_tokens) const {
    return hash_items(entry_tokens, hash_bytes(std::as_bytes(std::span(this, 1)).first(offsetof(Header, checksum)), 0));
  }

  std::array<char, 8> magic = kMagic;
  std::uint32_t version = kVersion;
  std::uint32_t rank = 0;
  std::uint64_t key = 0;
  std::uint64_t id = 0;
  std::uint64_t parent = 0;
  std::uint64_t is_state = 0;
  std::uint32_t tokens = 0;
  std::uint32_t pages = 0;
  std::uint64_t checksum = 0;
};

class DiskStore::File {
 public:
  File(fs::path path, int flags)
      : path_(std::move(path)), descriptor_(open(path_.c_str(), flags | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR)) {
    if (descriptor_ < 0) fail(last_error());
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() { close(descriptor_); }

  [[noreturn]] void fail(const std::string& problem) const { throw DiskError(path_.string() + ": " + problem); }

  [[nodiscard]] const fs::path& path() const { return path_; }
  [[nodiscard]] bool try_lock() const { return flock(descriptor_, LOCK_EX | LOCK_NB) == 0; }
  [[nodiscard]] std::uint64_t size() const {
    struct stat status{};
    return fstat(descriptor_, &status) == 0 ? status.st_size : 0;
  }

  void read(void* to, std::size_t bytes) { move_all(::read, static_cast<char*>(to), bytes); }
  void write(const void* from, std::size_t bytes) { move_all(::write, static_cast<const char*>(from), bytes); }

 private:
  template <typename Call, typename Byte>
  void move_all(Call call, Byte* data, std::size_t bytes) {
    for (std::size_t done = 0; done < bytes;) {
      const ssize_t moved = call(descriptor_, data + done, bytes - done);
      if (moved < 0 && errno == EINTR) continue;
      if (moved <= 0) fail(moved == 0 ? "it is cut short" : last_error());
      done += moved;
    }
  }

  fs::path path_;
  int descriptor_;
};

DiskStore::DiskStore(const fs::path& root, std::uint64_t key, int rank, std::size_t page_bytes)
    : folder_(root / fmt::format("v{}-{:016x}-rank{}", kVersion, key, rank)),
      key_(key),
      rank_(rank),
      page_bytes_(page_bytes) {
  make_private_folder(folder_);
}

fs::path DiskStore::path_of(const proto::DiskEntry& entry) const {
  return folder_ / fmt::format("{:016x}.{}", entry.id, entry.is_state ? "state" : "pages");
}

DiskStore::Header DiskStore::read_header(File& file, proto::DiskEntry& entry) const {
  Header header;
  file.read(&header, sizeof(header));
  if (header.magic != kMagic || header.version != kVersion) file.fail("it is of another format or version");
  if (header.key != key_ || std::cmp_not_equal(header.rank, rank_)) file.fail("it is of another model or rank");
  if (file.size() !=
      sizeof(header) + sizeof(int) * header.tokens + page_bytes_ * header.pages + sizeof(header.checksum)) {
    file.fail("its size is wrong");
  }
  entry = {header.id, header.is_state != 0, header.parent, std::vector<int>(header.tokens)};
  file.read(entry.tokens.data(), sizeof(int) * header.tokens);
  if (header.checksum != header.hash_with(entry.tokens)) file.fail("its header is damaged");
  if (file.path() != path_of(entry)) file.fail("it belongs under another name");
  return header;
}

std::vector<proto::DiskEntry> DiskStore::scan() const {
  std::vector<proto::DiskEntry> entries;
  for (const fs::directory_entry& item : fs::directory_iterator(folder_)) {
    const fs::path extension = item.path().extension();
    if (extension != ".pages" && extension != ".state" && extension != kUnfinished) continue;
    try {
      File file(item.path(), O_RDONLY);
      if (extension != kUnfinished) {
        proto::DiskEntry entry;
        read_header(file, entry);
        entries.push_back(std::move(entry));
      } else if (file.try_lock()) {  // Otherwise another server is writing it.
        file.fail("it is half-written");
      }
    } catch (const DiskError& error) {
      spdlog::warn("Dropping a cache entry: {}", error.what());
      unlink(item.path().c_str());
    }
  }
  return entries;
}

// There is no fsync: what a power cut tears fails its checksum.
void DiskStore::write(const proto::DiskEntry& entry, int pages,
                      const std::function<const std::byte*(int)>& page) const {
  Header header{.rank = static_cast<std::uint32_t>(rank_),
                .key = key_,
                .id = entry.id,
                .parent = entry.parent,
                .is_state = entry.is_state,
                .tokens = static_cast<std::uint32_t>(entry.tokens.size()),
                .pages = static_cast<std::uint32_t>(pages)};
  std::uint64_t checksum = header.checksum = header.hash_with(entry.tokens);
  File file(path_of(entry) += fmt::format(".{}{}", getpid(), kUnfinished), O_WRONLY | O_CREAT | O_EXCL);
  try {
    if (!file.try_lock() && errno == EWOULDBLOCK) file.fail("another server is clearing it away");
    file.write(&header, sizeof(header));
    file.write(entry.tokens.data(), sizeof(int) * header.tokens);
    for (int i = 0; i < pages; ++i) {
      const std::byte* bytes = page(i);
      checksum = hash_bytes({bytes, page_bytes_}, checksum);
      file.write(bytes, page_bytes_);
    }
    file.write(&checksum, sizeof(checksum));
    if (rename(file.path().c_str(), path_of(entry).c_str()) != 0) file.fail(last_error());
  } catch (...) {
    unlink(file.path().c_str());
    throw;
  }
}

void DiskStore::read(const proto::DiskEntry& entry, int pages, std::byte* buffer,
                     const std::function<void(int)>& take) const {
  File file(path_of(entry), O_RDONLY);
  proto::DiskEntry found;
  const Header header = read_header(file, found);
  if (std::cmp_not_equal(header.pages, pages) || found.parent != entry.parent || found.tokens != entry.tokens) {
    file.fail("it is of another conversation");
  }
  std::uint64_t checksum = header.checksum;
  for (int i = 0; i < pages; ++i) {
    file.read(buffer, page_bytes_);
    checksum = hash_bytes({buffer, page_bytes_}, checksum);
    take(i);
  }
  std::uint64_t stored = 0;
  file.read(&stored, sizeof(stored));
  if (stored != checksum) file.fail("its contents are damaged");
}

void DiskStore::erase(const proto::DiskEntry& entry) const { unlink(path_of(entry).c_str()); }

}  // namespace tandem::worker
