// Stands in for an older libnvidia-ml.so.1, with hot cards that lack some figures and can get stuck.
#include <atomic>
#include <cstring>
#include <string_view>

constexpr int kNotSupported = 3;

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

std::atomic<bool> fake_card_is_stuck = false;
std::atomic<bool> fake_card_holds_a_caller = false;

int nvmlInit_v2() { return 0; }

int nvmlDeviceGetHandleByPciBusId_v2(const char* bus_id, void** card) {
  static unsigned buses[] = {0x3B, 0x5E};
  const bool is_first = std::string_view(bus_id) == "0000:3B:00.0";
  *card = &buses[is_first ? 0 : 1];
  return is_first || std::string_view(bus_id) == "0000:5E:00.0" ? 0 : kNotSupported;
}

/// The bus follows 16 characters and the domain.
int nvmlDeviceGetPciInfo_v3(void* card, char* info) {
  std::memcpy(info + 20, card, sizeof(unsigned));
  return 0;
}

/// Of six links, three lead to the second card, and one of those is down.
int nvmlDeviceGetNvLinkState(void* /*card*/, unsigned link, int* is_active) {
  *is_active = link == 0 ? 0 : 1;
  return link < 6 ? 0 : kNotSupported;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(void* /*card*/, unsigned link, char* info) {
  unsigned bus = link < 3 ? 0x5E : 0x86;
  return nvmlDeviceGetPciInfo_v3(&bus, info);
}

int nvmlDeviceGetTemperature(void* /*card*/, int /*sensor*/, unsigned* celsius) {
  fake_card_holds_a_caller = fake_card_is_stuck.load();
  fake_card_is_stuck.wait(true);
  *celsius = 88;
  return 0;
}

int nvmlDeviceGetPowerUsage(void* /*card*/, unsigned* milliwatts) {
  *milliwatts = 250'000;
  return 0;
}

int nvmlDeviceGetEnforcedPowerLimit(void* /*card*/, unsigned* /*milliwatts*/) { return kNotSupported; }

int nvmlDeviceGetClockInfo(void* /*card*/, int clock, unsigned* megahertz) {
  *megahertz = clock == 1 ? 1530 : 877;
  return 0;
}

int nvmlDeviceGetCurrentClocksThrottleReasons(void* /*card*/, unsigned long long* reasons) {
  *reasons = 0x20;
  return 0;
}

int nvmlDeviceGetTotalEccErrors(void* /*card*/, int uncorrected, int /*period*/, unsigned long long* count) {
  *count = uncorrected == 1 ? 0 : 7;
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
