#include "coordinator/plan/card_choice.hpp"

#include <doctest/doctest.h>

#include "coordinator/plan/memory_plan.hpp"

namespace tandem::plan {
namespace {

using Indices = std::vector<int>;

struct MadeUpHost {
  MadeUpHost& card(const char* name, std::uint64_t free_mib) {
    list.devices.push_back(
        {.index = static_cast<int>(list.devices.size()), .name = name, .free_bytes = free_mib * kMib});
    return *this;
  }

  MadeUpHost& v100s(int count) {
    for (int i = 0; i < count; ++i) card("V100", 15800);
    return *this;
  }

  /// Without NVLinks, it is peer access over PCIe.
  MadeUpHost& link(int first, int second, int nvlinks) {
    list.devices[first].peers.push_back({second, nvlinks});
    list.devices[second].peers.push_back({first, nvlinks});
    return *this;
  }

  [[nodiscard]] Indices taken(const PlacementOptions& options = {}) const {
    Indices result;
    for (const Device& device : choose_placement(options, list).devices) result.push_back(device.index);
    return result;
  }

  DeviceList list;
};

TEST_CASE("a display card is passed over") {
  CHECK(MadeUpHost().card("RTX 3050", 7000).v100s(2).taken() == Indices{1, 2});
  CHECK(MadeUpHost().card("RTX 3090", 23000).v100s(2).taken() == Indices{1, 2});
  CHECK(MadeUpHost().card("RTX 2080", 7500).card("RTX 2080", 7500).v100s(2).link(0, 1, 1).taken() == Indices{2, 3});
  CHECK(MadeUpHost().v100s(2).card("RTX 3050", 7000).v100s(2).taken({.ranks = 4}) == Indices{0, 1, 3, 4});
  CHECK(MadeUpHost().card("RTX 3050", 7000).v100s(1).taken({.ranks = 1}) == Indices{1});
}

TEST_CASE("the best link decides among like cards") {
  CHECK(MadeUpHost().v100s(4).taken() == Indices{0, 1});
  CHECK(MadeUpHost().v100s(3).link(1, 2, 0).taken() == Indices{1, 2});
  CHECK(MadeUpHost().v100s(4).link(0, 1, 0).link(0, 2, 1).link(1, 3, 2).taken() == Indices{1, 3});
}

TEST_CASE("a busy card loses its place, but a display on it does not matter") {
  CHECK(MadeUpHost().card("V100", 3000).v100s(2).link(0, 1, 6).taken() == Indices{1, 2});
  CHECK(MadeUpHost().card("V100", 15000).v100s(2).link(0, 1, 6).taken() == Indices{0, 1});
  CHECK(MadeUpHost().card("V100", 15000).v100s(2).taken() == Indices{1, 2});
  CHECK(MadeUpHost().card("V100", 3000).v100s(2).taken({.devices = {0, 1}}) == Indices{0, 1});
}

TEST_CASE("cards that the driver hides are reported wherever the ranks run") {
  using doctest::Contains;
  MadeUpHost host;
  host.list.problem = "no CUDA-capable device is detected";
  host.list.hidden_cards = "the open module";
  CHECK(choose_placement({}, host.list).notice == Contains("(the open module); running on the CPU"));
  CHECK_THROWS_WITH(choose_placement({.backend = "cuda"}, host.list), Contains("the open module"));
  CHECK(choose_placement({}, host.card("RTX 3050", 7000).list).notice == Contains("the open module"));
  CHECK(choose_placement({.ranks = 1}, host.list).warnings.at(0) == Contains("the open module"));
}

TEST_CASE("an old driver gets a warning and more memory for graphs") {
  const auto plan_for = [](const char* driver, std::optional<int> graph_mib = {}) {
    MadeUpHost host;
    host.v100s(2).list.driver = driver;
    const Placement placement = choose_placement({}, host.list);
    CHECK(placement.warnings.size() == (std::string_view(driver).starts_with("535") ? 1 : 0));
    const proto::Footprint cost{.free = 2000 * kMib, .per_page = kMib};
    MemoryOptions options;
    options.graph_mib = graph_mib;
    const MemoryPlan memory = plan_memory(options, 262144, placement, {cost, cost});
    CHECK(memory.pages + memory.graph_bytes / kMib == 2000 - 160);
    return memory.graph_bytes / kMib;
  };
  CHECK(plan_for("535.183.01") == 384);
  CHECK(plan_for("550.54.14") == 96);
  CHECK(plan_for("") == 96);
  CHECK(plan_for("535.183.01", 1) == 1);
}

}  // namespace
}  // namespace tandem::plan
