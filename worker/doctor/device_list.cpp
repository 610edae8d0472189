#include "worker/doctor/device_list.hpp"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "common/error.hpp"
#include "worker/device/nvml.hpp"
#include "worker/doctor/host.hpp"

#ifdef TANDEM_CUDA
#include "kernels/cuda/runtime.hpp"
#include "worker/device/cuda/card_usage.hpp"
#endif

namespace tandem::worker::doctor {
namespace {

using nlohmann::json;

#ifdef TANDEM_CUDA
json to_json(const kernels::cuda::DeviceInfo& device, const std::vector<kernels::cuda::DeviceInfo>& all) {
  cudaDeviceProp properties{};
  kernels::cuda::check(cudaGetDeviceProperties(&properties, device.index));
  const std::span uuid(reinterpret_cast<const unsigned char*>(properties.uuid.bytes), sizeof(properties.uuid.bytes));
  json card{{"index", device.index},
            {"name", device.name},
            {"total_bytes", device.total_bytes},
            {"free_bytes", device.free_bytes},
            {"compute_capability", device.compute_capability},
            {"uuid", fmt::format("{:02x}", fmt::join(uuid, ""))},
            {"peers", json::array()}};
  for (const kernels::cuda::DeviceInfo& other : all) {
    int reachable = 0;
    if (other.index != device.index) cudaDeviceCanAccessPeer(&reachable, device.index, other.index);
    if (reachable != 0) card["peers"].push_back({{"index", other.index}});
  }
  try {
    const nvml::Card sensors(bus_id_of(device.index));
    const nvml::Bus bus = sensors.bus();
    card["pcie_generation"] = bus.pcie_generation.value_or(0);
    card["pcie_lanes"] = bus.pcie_lanes.value_or(0);
    for (json& peer : card["peers"]) peer["nvlinks"] = sensors.nvlinks_to(nvml::Card(bus_id_of(peer["index"])));
  } catch (const Error&) {  // Without NVML, cards are chosen by what CUDA tells.
  }
  return card;
}

void add_devices(json& list) {
  const kernels::cuda::DeviceList found = kernels::cuda::list_devices();
  list["problem"] = found.problem;
  for (const kernels::cuda::DeviceInfo& device : found.usable) list["devices"].push_back(to_json(device, found.usable));
}
#else
void add_devices(json& /*list*/) { throw Error("this build has no CUDA"); }
#endif

}  // namespace

std::string list_devices_as_json() {
  json list{{"devices", json::array()}, {"hidden_cards", diagnose_volta(read_host())}};
  try {
    add_devices(list);
  } catch (const Error& error) {
    list["problem"] = error.what();
  }
  try {
    list["driver"] = nvml::driver_version();
  } catch (const Error&) {  // It stays unknown.
  }
  return list.dump(-1, ' ', false, json::error_handler_t::replace);
}

}  // namespace tandem::worker::doctor
