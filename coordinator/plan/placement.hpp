// Where the ranks run.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace tandem::plan {

struct Device {
  int index = 0;
  std::string name;
  std::uint64_t total_bytes = 0;
  std::uint64_t free_bytes = 0;
  int compute_capability = 0;  ///< 70 for Volta.
};

struct DeviceList {
  std::vector<Device> devices;  ///< The usable ones.
  std::string problem;          ///< Why CUDA or some card is unusable, or empty.
};

struct PlacementOptions {
  std::string backend = "auto";  ///< --backend: "auto", "cuda" or "cpu".
  std::optional<int> ranks;      ///< --tp. Unset means one for each of `devices`, or else two.
  std::vector<int> devices;      ///< --devices
};

struct Placement {
  int ranks = 0;
  std::vector<Device> devices;  ///< By rank; a card may appear more than once. Empty on the CPU backend.
  std::string notice;           ///< Why this is less than was asked for, or empty.

  [[nodiscard]] bool on_cpu() const { return devices.empty(); }
};

/// `tandem-worker` in the folder of the running program.
std::filesystem::path default_worker_program();

/// Throws Error if the options ask for something that the cards cannot give.
Placement choose_placement(const PlacementOptions& options, const DeviceList& found);

/// Asks the worker program for this machine's cards, unless the backend is "cpu", then chooses and logs any notice.
Placement find_placement(const PlacementOptions& options,
                         const std::filesystem::path& worker_program = default_worker_program());

}  // namespace tandem::plan

namespace tandem::cluster {
using namespace plan;
}
