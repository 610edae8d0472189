// Where the ranks run.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace tandem::plan {

/// A card whose memory another can reach.
struct Peer {
  int index = 0;
  int nvlinks = 0;
};

struct Device {
  int index = 0;
  std::string name;
  std::uint64_t total_bytes = 0;
  std::uint64_t free_bytes = 0;
  int compute_capability = 0;  ///< 70 for Volta.
  std::string uuid{};
  std::vector<Peer> peers{};
  int pcie_generation = 0;  ///< 0 if unknown, as are the lanes.
  int pcie_lanes = 0;

  /// The NVLinks to `other`, or nothing without peer access.
  [[nodiscard]] std::optional<int> nvlinks_to(const Device& other) const;
};

struct DeviceList {
  std::vector<Device> devices;  ///< The usable ones.
  std::string problem;          ///< Why CUDA or some card is unusable, or empty.
  std::string hidden_cards{};   ///< Why the driver hides Volta cards that the machine has, or empty.
  std::string driver{};         ///< Its version, or empty if that is unknown.
};

struct PlacementOptions {
  std::string backend = "auto";  ///< --backend: "auto", "cuda" or "cpu".
  std::optional<int> ranks;      ///< --tp. Unset means one for each of `devices`, or else two.
  std::vector<int> devices;      ///< --devices
};

struct Placement {
  int ranks = 0;
  std::vector<Device> devices;          ///< By rank; a card may appear more than once. Empty on the CPU backend.
  std::string notice;                   ///< Why this is less than was asked for, or empty.
  std::vector<std::string> warnings{};  ///< About the driver.
  std::string driver{};
  bool imagined = false;  ///< The cards are not there, so the ranks can only measure a model.

  [[nodiscard]] bool on_cpu() const { return devices.empty(); }
};

/// `tandem-worker` in the folder of the running program.
std::filesystem::path default_worker_program();

/// Asks the worker program for this machine's cards. What goes wrong becomes the list's problem.
DeviceList list_devices(const std::filesystem::path& worker_program = default_worker_program());

/// Without --devices, it takes the cards that suit each other best. Throws Error if the options ask for something that
/// the cards cannot give.
Placement choose_placement(const PlacementOptions& options, const DeviceList& found);

/// Asks the worker program for this machine's cards, unless the backend is "cpu", then chooses and logs any notice.
Placement find_placement(const PlacementOptions& options,
                         const std::filesystem::path& worker_program = default_worker_program());

}  // namespace tandem::plan

namespace tandem::cluster {
using namespace plan;
}
