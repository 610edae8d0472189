#pragma once

#include <string>

namespace tandem {

/// A temporary folder that only this user can enter. A signal that ends the process removes the newest one
/// too, if it holds no more than its socket.
class PrivateFolder {
 public:
  PrivateFolder();
  PrivateFolder(const PrivateFolder&) = delete;
  PrivateFolder& operator=(const PrivateFolder&) = delete;
  ~PrivateFolder() { remove(); }

  [[nodiscard]] const std::string& path() const { return path_; }
  /// Short enough for a socket's address.
  [[nodiscard]] std::string socket_path() const { return path_ + "/socket"; }
  void remove();

 private:
  std::string path_;
};

}  // namespace tandem
