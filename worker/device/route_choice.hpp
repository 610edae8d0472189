// The rules by which GPU ranks choose their routes. They need no GPU.
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>

#include "worker/device/device.hpp"

namespace tandem::worker {

/// Whether an IOMMU translates the addresses that the card at `bus_id` writes to. Peer-to-peer writes over PCIe can
/// then be lost, although the driver offers them and a short trial passes.
bool is_behind_translating_iommu(std::string bus_id, const std::filesystem::path& sysfs = "/sys");

struct TimedRoute {
  std::string name;  ///< As for --collective.
  ProbeTimes times;
};

struct RouteChoice {
  std::size_t rounds = 0;  ///< Indices of routes.
  std::size_t bulk = 0;
  std::string name;  ///< As in proto::Ready.
  ProbeTimes times;
};

/// The fastest for rounds and the fastest for bulk, among one or more routes that work.
RouteChoice choose_routes(std::span<const TimedRoute> routes);

}  // namespace tandem::worker
