#include "worker/doctor/host.hpp"

#include <doctest/doctest.h>
#include <unistd.h>

#include <fstream>

namespace tandem::worker::doctor {
namespace {

namespace fs = std::filesystem;

constexpr const char* kV100 = "0x1db1";
constexpr const char* kRtx3060 = "0x2504";
constexpr const char* kOpenModule =
    "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  570.86.15  Release Build  (builder@localhost)\n"
    "GCC version:  gcc version 12.2.0 (GCC)\n";

std::string proprietary_module(const std::string& version) {
  return "NVRM version: NVIDIA UNIX x86_64 Kernel Module  " + version + "  Sun May 12 19:39:15 UTC 2024\n";
}

struct PciCard {
  const char* device;
  const char* driver = "";
  const char* vendor = "0x10de";
};

std::string diagnose_made_up(const std::vector<PciCard>& cards, const std::string& module) {
  const fs::path root = fs::temp_directory_path() / ("tandem-host-test-" + std::to_string(getpid()));
  for (int bus = 10; const PciCard& card : cards) {
    const fs::path folder = root / "sys/bus/pci/devices" / ("0000:" + std::to_string(bus++) + ":00.0");
    fs::create_directories(folder);
    std::ofstream(folder / "vendor") << card.vendor << '\n';
    std::ofstream(folder / "device") << card.device << '\n';
    if (*card.driver != 0) fs::create_symlink(fs::path("../../../bus/pci/drivers") / card.driver, folder / "driver");
  }
  if (!module.empty()) {
    fs::create_directories(root / "proc/driver/nvidia");
    std::ofstream(root / "proc/driver/nvidia/version") << module;
  }
  const std::string diagnosis = diagnose_volta(read_host(root));
  fs::remove_all(root);
  return diagnosis;
}

TEST_CASE("a driver that hides Volta cards is named, with the fix") {
  using doctest::Contains;
  CHECK(diagnose_made_up({{kV100}, {kV100}, {kRtx3060, "nvidia"}}, kOpenModule) ==
        "this machine has 2 Volta cards, but NVIDIA's open kernel module does not support Volta; install NVIDIA's "
        "driver, from 550 to 580, with the proprietary kernel module, and reboot");
  CHECK(diagnose_made_up({{kV100}}, "") == Contains("the open one refuses to load"));
  CHECK(diagnose_made_up({{kV100, "nouveau"}}, "") == Contains("nouveau"));
  CHECK(diagnose_made_up({{kV100}}, proprietary_module("590.48.01")) == Contains("driver 590"));
}

TEST_CASE("a sound host, or one without Volta, gets no diagnosis") {
  CHECK(diagnose_made_up({{kV100, "nvidia"}}, proprietary_module("580.65.06")).empty());
  CHECK(diagnose_made_up({{kV100, "nvidia"}}, "").empty());
  CHECK(diagnose_made_up({{kRtx3060, "nvidia"}, {kV100, "vfio-pci"}}, kOpenModule).empty());
  CHECK(diagnose_made_up({{kV100, "", "0x8086"}, {"garbage"}}, kOpenModule).empty());
  CHECK(diagnose_made_up({}, "").empty());
}

}  // namespace
}  // namespace tandem::worker::doctor
