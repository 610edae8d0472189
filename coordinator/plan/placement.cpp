#include "coordinator/plan/placement.hpp"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "common/driver.hpp"
#include "common/error.hpp"
#include "common/limits.hpp"
#include "common/os/process.hpp"
#include "coordinator/plan/card_choice.hpp"

namespace tandem::plan {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Peer, index, nvlinks)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Device, index, name, total_bytes, free_bytes, compute_capability, uuid,
                                                peers, pcie_generation, pcie_lanes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(DeviceList, devices, problem, hidden_cards, driver)

namespace {

constexpr int kDefaultRanks = 2;
constexpr std::chrono::minutes kListingPatience{2};

std::string problem_in_brackets(const DeviceList& found) {
  // CUDA's own words for a driver that hides every card would only mislead.
  const std::string& problem = found.hidden_cards.empty() ? found.problem : found.hidden_cards;
  return problem.empty() ? "" : " (" + problem + ")";
}

Device named_device(int index, const DeviceList& found) {
  const auto device = std::ranges::find(found.devices, index, &Device::index);
  if (device != found.devices.end()) return *device;
  std::vector<int> usable(found.devices.size());
  std::ranges::transform(found.devices, usable.begin(), &Device::index);
  throw Error(fmt::format("--devices names GPU {}, which is not usable{}; choose from {}", index,
                          problem_in_brackets(found), fmt::join(usable, ", ")));
}

Placement on_cards(int ranks, const std::vector<int>& named, const DeviceList& found) {
  Placement placement;
  if (named.empty()) placement.devices = found.devices;
  for (const int index : named) placement.devices.push_back(named_device(index, found));

  const int available = static_cast<int>(placement.devices.size());
  placement.ranks = ranks;
  // Head counts divide by powers of two, so three cards run two ranks.
  while (placement.ranks > available) placement.ranks = ceil_div(placement.ranks, 2);
  if (named.empty()) placement.devices = choose_cards(found.devices, placement.ranks);
  placement.devices.resize(placement.ranks);
  if (placement.ranks < ranks) {
    placement.notice =
        fmt::format("Running {} rank{} instead of {}: ", placement.ranks, placement.ranks == 1 ? "" : "s", ranks);
    placement.notice += named.empty() ? fmt::format("only {} usable GPU{} found{}", available,
                                                    available == 1 ? " was" : "s were", problem_in_brackets(found))
                                      : fmt::format("--devices names only {}", available);
  }
  placement.driver = found.driver;
  if (!found.hidden_cards.empty() && (placement.notice.empty() || !named.empty())) {
    placement.warnings.push_back("Some GPUs cannot be used: " + found.hidden_cards);
  }
  if (has_large_graphs(found.driver)) {
    placement.warnings.push_back(
        fmt::format("Driver {} takes much memory for each CUDA graph, so few are kept and rounds may be slower; "
                    "install {} or later",
                    found.driver, kFirstDriverWithSmallGraphs));
  }
  return placement;
}

}  // namespace

std::optional<int> Device::nvlinks_to(const Device& other) const {
  const auto peer = std::ranges::find(peers, other.index, &Peer::index);
  return peer == peers.end() ? std::nullopt : std::optional(peer->nvlinks);
}

std::filesystem::path default_worker_program() { return own_program().parent_path() / "tandem-worker"; }

DeviceList list_devices(const std::filesystem::path& worker_program) {
  Process lister(worker_program, {.arguments = {"--list-devices"}, .capture_output = true});
  const std::optional<std::string> output = lister.read_output(kListingPatience);
  if (!output) return {.devices = {}, .problem = "the CUDA driver did not answer"};
  try {
    return nlohmann::json::parse(*output).get<DeviceList>();
  } catch (const nlohmann::json::exception&) {
    return {.devices = {}, .problem = "tandem-worker --list-devices printed no list and " + lister.reap()};
  }
}

Placement choose_placement(const PlacementOptions& options, const DeviceList& found) {
  const bool named = !options.devices.empty();
  const int ranks = options.ranks.value_or(named ? static_cast<int>(options.devices.size()) : kDefaultRanks);
  if (ranks < 1 || ranks > kMaxRanks) {
    throw Error(fmt::format("{} ranks cannot run; give --tp from 1 to {}", ranks, kMaxRanks));
  }
  if (options.backend == "cpu") {
    if (named) throw Error("--devices names GPUs, but --backend is cpu; drop one of the two");
    return {.ranks = ranks, .devices = {}, .notice = {}};
  }
  if (!found.devices.empty()) return on_cards(ranks, options.devices, found);

  const std::string cause = "usable GPU was found" + problem_in_brackets(found);
  if (named || options.backend == "cuda") {
    throw Error(fmt::format("no {}; drop {} to run on the CPU", cause, named ? "--devices" : "--backend cuda"));
  }
  return {.ranks = ranks, .devices = {}, .notice = fmt::format("No {}; running on the CPU, which is slow", cause)};
}

Placement find_placement(const PlacementOptions& options, const std::filesystem::path& worker_program) {
  const DeviceList found = options.backend == "cpu" ? DeviceList{} : list_devices(worker_program);
  Placement placement = choose_placement(options, found);
  if (!placement.notice.empty()) spdlog::warn("{}", placement.notice);
  for (const std::string& warning : placement.warnings) spdlog::warn("{}", warning);
  if (options.devices.empty() && std::ssize(found.devices) > placement.ranks) {
    std::vector<int> indices(placement.ranks);
    std::ranges::transform(placement.devices, indices.begin(), &Device::index);
    spdlog::info("Of {} GPUs, taking --devices {}", found.devices.size(), fmt::join(indices, ","));
  }
  return placement;
}

}  // namespace tandem::plan
