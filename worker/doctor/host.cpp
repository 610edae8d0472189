#include "worker/doctor/host.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>

#include "common/driver.hpp"

namespace tandem::worker::doctor {
namespace {

namespace fs = std::filesystem;

constexpr unsigned kNvidiaVendor = 0x10DE;
/// The PCI device ids of the GV100 chip, which is in every V100, the Titan V and the Quadro GV100.
constexpr unsigned kFirstVoltaDevice = 0x1D80;
constexpr unsigned kLastVoltaDevice = 0x1DFF;

unsigned read_id(const fs::path& file) {
  unsigned id = 0;
  std::ifstream(file) >> std::hex >> id;
  return id;
}

}  // namespace

Host read_host(const fs::path& root) {
  Host host;
  std::error_code absent;
  for (const fs::directory_entry& device : fs::directory_iterator(root / "sys/bus/pci/devices", absent)) {
    const unsigned id = read_id(device.path() / "device");
    if (read_id(device.path() / "vendor") != kNvidiaVendor || id < kFirstVoltaDevice || id > kLastVoltaDevice) continue;
    host.volta_drivers.push_back(fs::read_symlink(device.path() / "driver", absent).filename());
  }
  // "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  570.86.15  Release Build ...", or for the proprietary
  // module "NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.183.01  Sun May 12 ...".
  std::ifstream version(root / "proc/driver/nvidia/version");
  for (std::string word; host.module_branch == 0 && version >> word;) {
    host.module_is_open |= word == "Open";
    host.module_branch = driver_branch(word);
  }
  return host;
}

std::string diagnose_volta(const Host& host) {
  // A card that is set aside for a virtual machine is meant to be hidden.
  const auto cards = std::ranges::count_if(
      host.volta_drivers, [](const std::string& driver) { return driver != "vfio-pci" && driver != "pci-stub"; });
  if (cards == 0) return {};
  std::string cause;
  if (std::ranges::count(host.volta_drivers, "nouveau") > 0) {
    cause = "the nouveau driver has no CUDA";
  } else if (host.module_is_open) {
    cause = "NVIDIA's open kernel module does not support Volta";
  } else if (host.module_branch > kLastDriverForVolta) {
    cause = fmt::format("driver {} does not support Volta", host.module_branch);
  } else if (host.module_branch == 0 && std::ranges::count(host.volta_drivers, "") == cards) {
    cause = "no NVIDIA kernel module is loaded, and the open one refuses to load for Volta";
  } else {
    return {};
  }
  return fmt::format(
      "this machine has {} Volta card{}, but {}; install NVIDIA's driver, from {} to {}, with the proprietary kernel "
      "module, and reboot",
      cards, cards == 1 ? "" : "s", cause, kFirstDriverWithSmallGraphs, kLastDriverForVolta);
}

}  // namespace tandem::worker::doctor
