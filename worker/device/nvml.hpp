// What the driver's management library tells of a card. It is opened at run time, and needs no CUDA context.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

namespace tandem::worker::nvml {

struct ThrottleReason {
  const char* name;
  std::uint64_t bits;  ///< Of Health::throttling.
};

inline constexpr ThrottleReason kPowerCap{"power_cap", 0x4};
inline constexpr ThrottleReason kHeat{"heat", 0x20 | 0x40};
/// The board's emergency brake, which heat or a weak power supply pulls.
inline constexpr ThrottleReason kHardware{"hardware", 0x8 | 0x80};
inline constexpr std::array kThrottleReasons{kPowerCap, kHeat, kHardware};

/// A figure is missing if the card does not keep it, as with ECC when that is off.
struct Health {
  std::optional<unsigned> busy_percent;
  std::optional<unsigned long long> used_bytes;  ///< By all programs.
  std::optional<unsigned> celsius;
  std::optional<unsigned> milliwatts;
  std::optional<unsigned> limit_milliwatts;
  std::optional<unsigned> default_limit_milliwatts;
  std::optional<unsigned> sm_megahertz;
  std::optional<unsigned> memory_megahertz;
  std::optional<unsigned long long> throttling;
  std::optional<unsigned long long> corrected_errors;  ///< ECC errors since the driver was loaded.
  std::optional<unsigned long long> uncorrected_errors;
};

struct Bus {
  std::optional<unsigned> pcie_generation;  ///< The best that both the card and its slot can do.
  std::optional<unsigned> pcie_lanes;       ///< In use.
  int active_nvlinks = 0;
};

/// Such as "570.86.15". Throws Error if there is no working driver.
std::string driver_version();

/// Any call may block for as long as the card is stuck.
class Card {
 public:
  /// Throws Error if NVML is missing or does not know the card.
  explicit Card(const std::string& bus_id);

  [[nodiscard]] std::size_t free_bytes() const;
  [[nodiscard]] Health health() const;
  [[nodiscard]] Bus bus() const;
  /// The active NVLinks that lead straight to `other`. Links through a switch do not count.
  [[nodiscard]] int nvlinks_to(const Card& other) const;

 private:
  void* handle_ = nullptr;
};

}  // namespace tandem::worker::nvml
