#include "worker/cache/disk_store.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <system_error>

#include "common/error.hpp"
#include "common/os/process.hpp"
#include "worker/cache/hash.hpp"

namespace tandem::worker {
namespace {

namespace fs = std::filesystem;

constexpr std::array<char, 8> kMagic{'T', 'A', 'N', 'D', 'E', 'M', 'K', 'V'};
constexpr const char* kUnfinished = ".tmp";

[[noreturn]] void fail(const OpenFile& file, const std::string& problem) { throw DiskError(file.path(), problem); }

void discard(const fs::path& path) {
  std::error_code ignored;
  fs::remove(path, ignored);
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

DiskStore::DiskStore(const fs::path& root, std::uint64_t key, int rank, std::size_t page_bytes)
    : folder_(root / fmt::format("v{}-{:016x}-rank{}", kVersion, key, rank)),
      key_(key),
      rank_(rank),
      page_bytes_(page_bytes) {
  try {
    make_private_folder(folder_);
  } catch (const FileError& error) {
    throw Error(fmt::format("cannot create {}; give another --cache-dir", error.what()));
  }
}

fs::path DiskStore::path_of(const proto::DiskEntry& entry) const {
  return folder_ / fmt::format("{:016x}.{}", entry.id, entry.is_state ? "state" : "pages");
}

DiskStore::Header DiskStore::read_header(const OpenFile& file, proto::DiskEntry& entry) const {
  Header header;
  file.read(&header, sizeof(header));
  if (header.magic != kMagic || header.version != kVersion) fail(file, "it is of another format or version");
  if (header.key != key_ || std::cmp_not_equal(header.rank, rank_)) fail(file, "it is of another model or rank");
  if (file.size() !=
      sizeof(header) + sizeof(int) * header.tokens + page_bytes_ * header.pages + sizeof(header.checksum)) {
    fail(file, "its size is wrong");
  }
  entry = {header.id, header.is_state != 0, header.parent, std::vector<int>(header.tokens)};
  file.read(entry.tokens.data(), sizeof(int) * header.tokens);
  if (header.checksum != header.hash_with(entry.tokens)) fail(file, "its header is damaged");
  if (file.path() != path_of(entry)) fail(file, "it belongs under another name");
  return header;
}

std::vector<proto::DiskEntry> DiskStore::scan() const {
  std::vector<proto::DiskEntry> entries;
  for (const fs::directory_entry& item : fs::directory_iterator(folder_)) {
    const fs::path extension = item.path().extension();
    if (extension != ".pages" && extension != ".state" && extension != kUnfinished) continue;
    try {
      const OpenFile file(item.path(), OpenFile::Mode::kRead);
      if (extension != kUnfinished) {
        proto::DiskEntry entry;
        read_header(file, entry);
        entries.push_back(std::move(entry));
      } else if (file.try_lock()) {  // Otherwise another server is writing it.
        fail(file, "it is half-written");
      }
    } catch (const DiskError& error) {
      spdlog::warn("Dropping a cache entry: {}", error.what());
      discard(item.path());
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
  make_private_folder(folder_);  // The user may have deleted it.
  const OpenFile file(path_of(entry) += fmt::format(".{}{}", process_id(), kUnfinished),
                      OpenFile::Mode::kCreatePrivate);
  try {
    if (!file.try_lock()) fail(file, "another server is clearing it away");
    file.write(&header, sizeof(header));
    file.write(entry.tokens.data(), sizeof(int) * header.tokens);
    for (int i = 0; i < pages; ++i) {
      const std::byte* bytes = page(i);
      checksum = hash_bytes({bytes, page_bytes_}, checksum);
      file.write(bytes, page_bytes_);
    }
    file.write(&checksum, sizeof(checksum));
    std::error_code cause;
    fs::rename(file.path(), path_of(entry), cause);
    if (cause) fail(file, cause.message());
  } catch (...) {
    discard(file.path());
    throw;
  }
}

void DiskStore::read(const proto::DiskEntry& entry, int pages, std::byte* buffer,
                     const std::function<void(int)>& take) const {
  const OpenFile file(path_of(entry), OpenFile::Mode::kRead);
  proto::DiskEntry found;
  const Header header = read_header(file, found);
  if ((!entry.is_state && std::cmp_not_equal(header.pages, pages)) || found.parent != entry.parent ||
      found.tokens != entry.tokens) {
    fail(file, "it is of another conversation");
  }
  std::uint64_t checksum = header.checksum;
  for (int i = 0; std::cmp_less(i, header.pages); ++i) {
    file.read(buffer, page_bytes_);
    checksum = hash_bytes({buffer, page_bytes_}, checksum);
    if (i < pages) take(i);
  }
  std::uint64_t stored = 0;
  file.read(&stored, sizeof(stored));
  if (stored != checksum) fail(file, "its contents are damaged");
  for (int i = static_cast<int>(header.pages); i < pages; ++i) {
    std::fill_n(buffer, page_bytes_, std::byte{0});
    take(i);
  }
}

void DiskStore::erase(const proto::DiskEntry& entry) const { discard(path_of(entry)); }

}  // namespace tandem::worker
