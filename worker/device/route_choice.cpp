#include "worker/device/route_choice.hpp"

#include <algorithm>
#include <cctype>
#include <fstream>

namespace tandem::worker {
namespace {

/// NCCL's kernels take SMs from the products that run beside them, which the probe does not see.
constexpr double kNcclHandicap = 1.25;

}  // namespace

bool is_behind_translating_iommu(std::string bus_id, const std::filesystem::path& sysfs) {
  // CUDA writes the address in upper case, and Linux in lower case.
  for (char& letter : bus_id) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  std::string domain;
  std::ifstream(sysfs / "bus/pci/devices" / bus_id / "iommu_group/type") >> domain;
  return domain.starts_with("DMA");  // Or DMA-FQ. With iommu=pt it is "identity", and with no IOMMU there is no file.
}

RouteChoice choose_routes(std::span<const TimedRoute> routes) {
  const auto fastest = [&](double ProbeTimes::* time) -> std::size_t {
    const auto cost = [&](const TimedRoute& route) {
      return route.times.*time * (route.name == "nccl" ? kNcclHandicap : 1);
    };
    return std::ranges::min_element(routes, {}, cost) - routes.begin();
  };
  const std::size_t rounds = fastest(&ProbeTimes::small_us);
  const std::size_t bulk = fastest(&ProbeTimes::bulk_us);
  return {.rounds = rounds,
          .bulk = bulk,
          .name = routes[rounds].name + (bulk == rounds ? "" : "+" + routes[bulk].name),
          .times = {routes[rounds].times.small_us, routes[bulk].times.bulk_us, routes[bulk].times.bulk_rows}};
}

}  // namespace tandem::worker
