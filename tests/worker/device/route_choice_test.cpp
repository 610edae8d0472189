#include "worker/device/route_choice.hpp"

#include <doctest/doctest.h>
#include <unistd.h>

#include <fstream>
#include <vector>

namespace tandem::worker {
namespace {

TEST_CASE("only an IOMMU that translates rules peer writes out") {
  namespace fs = std::filesystem;
  const fs::path sysfs = fs::temp_directory_path() / ("tandem-sysfs-" + std::to_string(getpid()));
  const fs::path card = sysfs / "bus/pci/devices/0000:3b:00.0";
  const fs::path group = sysfs / "kernel/iommu_groups/41";
  fs::create_directories(card);
  CHECK_FALSE(is_behind_translating_iommu("0000:3B:00.0", sysfs));

  fs::create_directories(group);
  fs::create_directory_symlink(fs::relative(group, card), card / "iommu_group");
  for (const auto& [domain, translates] : {std::pair{"DMA", true}, {"DMA-FQ", true}, {"identity", false}}) {
    std::ofstream(group / "type") << domain << '\n';
    CHECK(is_behind_translating_iommu("0000:3B:00.0", sysfs) == translates);
    CHECK_FALSE(is_behind_translating_iommu("0000:AF:00.0", sysfs));
  }
  fs::remove_all(sysfs);
}

TEST_CASE("rounds and bulk each take their fastest route") {
  const TimedRoute host{"host", {16, 5000, 4096}};
  const auto name_of = [](const std::vector<TimedRoute>& routes) { return choose_routes(routes).name; };
  CHECK(name_of({host}) == "host");
  CHECK(name_of({{"mailbox", {6, 1000, 4096}}, host}) == "mailbox");
  CHECK(name_of({{"mailbox", {30, 9000, 4096}}, host}) == "host");
  CHECK(name_of({host, {"nccl", {40, 4500, 4096}}}) == "host");
  CHECK(name_of({host, {"nccl", {40, 3000, 4096}}}) == "host+nccl");

  const RouteChoice split = choose_routes(std::vector<TimedRoute>{{"mailbox", {9, 6000, 4096}}, host});
  CHECK(split.name == "mailbox+host");
  CHECK(split.rounds == 0);
  CHECK(split.bulk == 1);
  CHECK(split.times.small_us == 9);
  CHECK(split.times.bulk_us == 5000);
}

}  // namespace
}  // namespace tandem::worker
