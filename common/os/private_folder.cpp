#include "common/os/private_folder.hpp"

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "common/error.hpp"

namespace tandem {
namespace {

/// A socket's whole path may have 107 bytes.
constexpr std::size_t kLongestTemporaryFolder = 80;

}  // namespace

PrivateFolder::PrivateFolder() {
  std::error_code missing;
  std::filesystem::path parent = std::filesystem::temp_directory_path(missing);
  if (!parent.is_absolute() || parent.native().size() > kLongestTemporaryFolder) parent = "/tmp";
  path_ = parent / "tandem-XXXXXX";
  if (mkdtemp(path_.data()) == nullptr) {
    throw Error("cannot create a folder in " + parent.string() + ": " + std::generic_category().message(errno) +
                "; set TMPDIR to a writable folder");
  }
}

void PrivateFolder::remove() {
  std::error_code ignored;
  if (!path_.empty()) std::filesystem::remove_all(path_, ignored);
  path_.clear();
}

}  // namespace tandem
