// Stands in for an older libnvidia-ml.so.1, with one hot card that lacks some figures and can get stuck.
#include <atomic>
#include <string_view>

constexpr int kNotSupported = 3;

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

std::atomic<bool> fake_card_is_stuck = false;
std::atomic<bool> fake_card_holds_a_caller = false;

int nvmlInit_v2() { return 0; }

int nvmlDeviceGetHandleByPciBusId_v2(const char* bus_id, void** card) {
  *card = card;
  return std::string_view(bus_id) == "0000:3B:00.0" ? 0 : kNotSupported;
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
