#include "worker/cache/disk_store.hpp"

#include <algorithm>

#include "tests/common/formats/files.hpp"

namespace tandem::worker {
namespace {

namespace fs = std::filesystem;

constexpr int kPageBytes = 8;

struct StoreWithEntry {
  StoreWithEntry() {
    store.write(entry, 2, [&](int i) { return reinterpret_cast<const std::byte*>(&contents[i * kPageBytes]); });
    file = fs::directory_iterator(fs::directory_iterator(folder.path())->path())->path();
  }

  std::string read(const proto::DiskEntry& wanted, int pages = 2) const {
    std::string page(kPageBytes, ' ');
    std::string all;
    store.read(wanted, pages, reinterpret_cast<std::byte*>(page.data()), [&](int /*index*/) { all += page; });
    return all;
  }

  ModelFolder folder;
  DiskStore store{folder.path(), 0xABC, 1, kPageBytes};
  proto::DiskEntry entry{.id = 9, .parent = 4, .tokens = {7, 8, 9}};
  std::string contents = "page onepage two";
  fs::path file;
};

TEST_CASE_FIXTURE(StoreWithEntry, "an entry is found again by the same model and rank alone, and is private") {
  const std::vector<proto::DiskEntry> found = DiskStore(folder.path(), 0xABC, 1, kPageBytes).scan();
  REQUIRE(found.size() == 1);
  CHECK(found[0].parent == entry.parent);
  CHECK(read(found[0]) == contents);
  CHECK(DiskStore(folder.path(), 0xABD, 1, kPageBytes).scan().empty());
  CHECK(DiskStore(folder.path(), 0xABC, 0, kPageBytes).scan().empty());
  CHECK(fs::status(file).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
  store.erase(entry);
  CHECK(store.scan().empty());
}

TEST_CASE_FIXTURE(StoreWithEntry, "a change to any byte, or a cut at any length, is noticed") {
  std::ifstream input(file, std::ios::binary);
  const std::string sound{std::istreambuf_iterator<char>(input), {}};
  for (std::size_t at = 0; at < sound.size(); ++at) {
    std::string changed = sound;
    changed[at] ^= 1;
    for (const std::string& bytes : {changed, sound.substr(0, at)}) {
      std::ofstream(file, std::ios::binary) << bytes;
      CHECK_THROWS_AS(read(entry), DiskError);
    }
  }
}

TEST_CASE_FIXTURE(StoreWithEntry, "an entry of other tokens or another size is not read") {
  CHECK_THROWS_WITH(read({.id = 9, .parent = 4, .tokens = {7, 8, 1}}), doctest::Contains("another conversation"));
  CHECK_THROWS_WITH(read(entry, 3), doctest::Contains("another conversation"));
}

TEST_CASE_FIXTURE(StoreWithEntry, "a state is read without its appendix, or with one of zeros") {
  const proto::DiskEntry state{.id = 9, .is_state = true};
  store.write(state, 2, [&](int i) { return reinterpret_cast<const std::byte*>(&contents[i * kPageBytes]); });
  CHECK(read(state, 1) == "page one");
  CHECK(read(state, 3) == contents + std::string(kPageBytes, 0));
}

TEST_CASE_FIXTURE(StoreWithEntry, "a scan deletes what is misnamed or half-written, and leaves a stranger's file") {
  for (const char* name : {"1.pages", "2.pages.77.tmp", "notes.txt"}) fs::copy_file(file, file.parent_path() / name);
  CHECK(store.scan().size() == 1);
  CHECK(std::ranges::distance(fs::directory_iterator(file.parent_path())) == 2);
  CHECK(fs::exists(file.parent_path() / "notes.txt"));
}

TEST_CASE_FIXTURE(StoreWithEntry, "a write that fails leaves the earlier entry and nothing else") {
  CHECK_THROWS(store.write(entry, 2, [](int /*index*/) -> const std::byte* { throw Error("the GPU is gone"); }));
  CHECK(read(entry) == contents);
  CHECK(std::ranges::distance(fs::directory_iterator(file.parent_path())) == 1);
}

}  // namespace
}  // namespace tandem::worker
