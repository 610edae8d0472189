// Open files and other descriptors, which close themselves and are not passed on to child processes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "common/error.hpp"

namespace tandem {

/// Throws Error of the form "cannot ACTION: CAUSE", with the cause of the system call that has just failed.
[[noreturn]] void throw_system_error(const std::string& action);

class Descriptor {
 public:
  /// Takes the result of a system call, and throws Error about `what` if that failed.
  Descriptor(int number, const char* what);
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  [[nodiscard]] int get() const { return number_; }

 private:
  int number_;
};

/// For a descriptor that a library has opened.
void hide_from_children(int descriptor);

/// Its text is "PATH: PROBLEM".
class FileError : public Error {
 public:
  FileError(const std::filesystem::path& path, const std::string& problem) : Error(path.string() + ": " + problem) {}
};

/// Every function throws FileError.
class OpenFile {
 public:
  enum class Mode : std::uint8_t {
    kRead,
    kCreatePrivate,  ///< The file must be new, and only its owner may read it.
    kAppend,         ///< Creates the file if need be. Reading starts at its beginning.
    kLog,            ///< Only appends, so the path may also name a pipe or a terminal.
    kPrivateLog,     ///< The same, and only its owner may read the file from then on.
    kInMemory,       ///< A new file in no folder. The path only labels it.
  };

  OpenFile(std::filesystem::path path, Mode mode);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] int descriptor() const { return descriptor_.get(); }
  /// The path under which a child that inherits the descriptor opens the file.
  [[nodiscard]] std::string inherited_path() const;
  [[nodiscard]] std::uint64_t size() const;

  /// Fills the front of `buffer` and returns that part, which is empty at the file's end.
  std::string_view read_some(std::span<char> buffer) const;
  void read(void* to, std::size_t bytes) const;
  void rewind() const;
  void write(std::string_view bytes) const;
  void write(const void* from, std::size_t bytes) const { write({static_cast<const char*>(from), bytes}); }
  /// If a full disk takes only some of the bytes, those are taken back.
  void append_whole(std::string_view bytes) const;
  void truncate(std::uint64_t bytes) const;
  /// Waits until the contents are on the disk.
  void sync() const;

  /// False if another holds the lock, which lasts until the file is closed. It is the kind of lock that Python's
  /// `filelock` takes. On a file system without locks, every caller gets it.
  [[nodiscard]] bool try_lock() const;
  void lock() const;

 private:
  std::filesystem::path path_;
  Descriptor descriptor_;
};

/// Creates `folder` if need be, and closes it to other users. Throws FileError if it is a link or another user's.
void make_private_folder(const std::filesystem::path& folder);

}  // namespace tandem
