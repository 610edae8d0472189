// What Linux tells of the cards and of NVIDIA's kernel module. It explains why CUDA does not list a V100.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace tandem::worker::doctor {

struct Host {
  /// The kernel driver that holds each Volta card on the PCI bus, such as "nouveau". Empty for a card that has none.
  std::vector<std::string> volta_drivers;
  int module_branch = 0;  ///< Of NVIDIA's kernel module, such as 570; 0 if that is not loaded.
  bool module_is_open = false;
};

/// `root` holds sys/ and proc/. What cannot be read counts as absent.
Host read_host(const std::filesystem::path& root = "/");

/// Why the driver cannot run the host's Volta cards, and the fix. Empty if it can, or if there are none.
std::string diagnose_volta(const Host& host);

}  // namespace tandem::worker::doctor
