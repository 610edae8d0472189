#include "worker/device/nvml.hpp"

#include <fmt/format.h>

#include "common/os/shared_library.hpp"

namespace tandem::worker::nvml {
namespace {

// Of nvml.h, which a build for the CPU does not have.
constexpr int kSuccess = 0;
constexpr int kCoreSensor = 0;
constexpr int kSmClock = 1;
constexpr int kMemoryClock = 2;
constexpr int kCorrected = 0;
constexpr int kUncorrected = 1;
constexpr int kSinceDriverLoad = 0;
constexpr unsigned kMostNvLinks = 36;

struct Memory {
  unsigned long long total = 0;
  unsigned long long free = 0;
  unsigned long long used = 0;
};

struct Utilization {
  unsigned gpu = 0;
  unsigned memory = 0;
};

struct PciInfo {
  std::array<char, 16> short_bus_id{};
  unsigned domain = 0;
  unsigned bus = 0;
  unsigned device = 0;
  unsigned device_id = 0;
  unsigned subsystem_id = 0;
  std::array<char, 32> bus_id{};
};

const SharedLibrary& library() {
  static const auto started = [] {
    const SharedLibrary file({"libnvidia-ml.so.1"}, "it comes with the NVIDIA driver");
    if (const int status = file.function<int()>("nvmlInit_v2")(); status != kSuccess) {
      throw Error(fmt::format("NVML does not start: {}", file.function<const char*(int)>("nvmlErrorString")(status)));
    }
    return file;
  }();
  return started;
}

/// Calls a function that writes its answer through its last parameter.
template <typename Answer, typename... Arguments>
std::optional<Answer> ask(const char* function, Arguments... arguments) {
  const SharedLibrary& file = library();
  Answer answer{};
  try {
    if (file.function<int(Arguments..., Answer*)>(function)(arguments..., &answer) == kSuccess) return answer;
  } catch (const Error&) {  // Drivers add and drop functions.
  }
  return std::nullopt;
}

}  // namespace

std::string driver_version() {
  std::array<char, 80> version{};
  const auto get = library().function<int(char*, unsigned)>("nvmlSystemGetDriverVersion");
  if (get(version.data(), version.size()) != kSuccess) throw Error("NVML does not tell the driver's version");
  return version.data();
}

Card::Card(const std::string& bus_id)
    : handle_(ask<void*>("nvmlDeviceGetHandleByPciBusId_v2", bus_id.c_str()).value_or(nullptr)) {
  if (handle_ == nullptr) throw Error("NVML does not know the card at " + bus_id);
}

std::size_t Card::free_bytes() const {
  const std::optional<Memory> memory = ask<Memory>("nvmlDeviceGetMemoryInfo", handle_);
  if (!memory) throw Error("NVML does not tell the card's free memory");
  return memory->free;
}

Health Card::health() const {
  using Wide = unsigned long long;
  const std::optional<Wide> reasons = ask<Wide>("nvmlDeviceGetCurrentClocksEventReasons", handle_);
  const std::optional<Utilization> utilization = ask<Utilization>("nvmlDeviceGetUtilizationRates", handle_);
  const std::optional<Memory> memory = ask<Memory>("nvmlDeviceGetMemoryInfo", handle_);
  return {.busy_percent = utilization ? std::optional(utilization->gpu) : std::nullopt,
          .used_bytes = memory ? std::optional(memory->used) : std::nullopt,
          .celsius = ask<unsigned>("nvmlDeviceGetTemperature", handle_, kCoreSensor),
          .milliwatts = ask<unsigned>("nvmlDeviceGetPowerUsage", handle_),
          .limit_milliwatts = ask<unsigned>("nvmlDeviceGetEnforcedPowerLimit", handle_),
          .default_limit_milliwatts = ask<unsigned>("nvmlDeviceGetPowerManagementDefaultLimit", handle_),
          .sm_megahertz = ask<unsigned>("nvmlDeviceGetClockInfo", handle_, kSmClock),
          .memory_megahertz = ask<unsigned>("nvmlDeviceGetClockInfo", handle_, kMemoryClock),
          .throttling = reasons ? reasons : ask<Wide>("nvmlDeviceGetCurrentClocksThrottleReasons", handle_),
          .corrected_errors = ask<Wide>("nvmlDeviceGetTotalEccErrors", handle_, kCorrected, kSinceDriverLoad),
          .uncorrected_errors = ask<Wide>("nvmlDeviceGetTotalEccErrors", handle_, kUncorrected, kSinceDriverLoad)};
}

Bus Card::bus() const {
  Bus bus{.pcie_generation = ask<unsigned>("nvmlDeviceGetMaxPcieLinkGeneration", handle_),
          .pcie_lanes = ask<unsigned>("nvmlDeviceGetCurrPcieLinkWidth", handle_)};
  for (unsigned link = 0; link < kMostNvLinks; ++link) {
    if (ask<int>("nvmlDeviceGetNvLinkState", handle_, link) == 1) ++bus.active_nvlinks;
  }
  return bus;
}

int Card::nvlinks_to(const Card& other) const {
  const std::optional<PciInfo> target = ask<PciInfo>("nvmlDeviceGetPciInfo_v3", other.handle_);
  int links = 0;
  for (unsigned link = 0; target && link < kMostNvLinks; ++link) {
    if (ask<int>("nvmlDeviceGetNvLinkState", handle_, link) != 1) continue;
    const std::optional<PciInfo> end = ask<PciInfo>("nvmlDeviceGetNvLinkRemotePciInfo_v2", handle_, link);
    if (end && end->domain == target->domain && end->bus == target->bus && end->device == target->device) ++links;
  }
  return links;
}

}  // namespace tandem::worker::nvml
