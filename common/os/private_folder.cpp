#include "common/os/private_folder.hpp"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "common/error.hpp"

namespace tandem {
namespace {

/// A socket's whole path may have 107 bytes.
constexpr std::size_t kLongestTemporaryFolder = 80;

using ShortPath = std::array<char, 108>;
ShortPath newest_folder{};
ShortPath newest_socket{};

void remove_newest_and_end(int signal) {
  unlink(newest_socket.data());
  rmdir(newest_folder.data());
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

/// Leaves alone any signal that the program or its starter treats in another way.
void replace_handlers(void (*from)(int), void (*to)(int)) {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction present = {};
    if (sigaction(signal, nullptr, &present) == 0 && present.sa_handler == from) std::signal(signal, to);
  }
}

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
  newest_folder = newest_socket = {};
  path_.copy(newest_folder.data(), newest_folder.size() - 1);
  socket_path().copy(newest_socket.data(), newest_socket.size() - 1);
  replace_handlers(SIG_DFL, remove_newest_and_end);
}

void PrivateFolder::remove() {
  std::error_code ignored;
  if (!path_.empty()) std::filesystem::remove_all(path_, ignored);
  if (path_ == newest_folder.data()) replace_handlers(remove_newest_and_end, SIG_DFL);
  path_.clear();
}

}  // namespace tandem
