#include <doctest/doctest.h>

#include <random>
#include <sstream>

#include "common/error.hpp"
#include "common/limits.hpp"
#include "coordinator/plan/memory_plan.hpp"
#include "coordinator/plan/placement.hpp"

namespace tandem::plan {
namespace {

using doctest::Contains;

constexpr int kModelContext = 262144;

DeviceList cards(int count) {
  DeviceList list;
  for (int index = 0; index < count; ++index) list.devices.push_back({.index = index, .free_bytes = 100});
  return list;
}

std::vector<int> indices(const Placement& placement) {
  std::vector<int> result;
  for (const Device& device : placement.devices) result.push_back(device.index);
  return result;
}

/// Two ranks with about the costs of a 4-bit 27B.
MemoryPlan plan_27b(MemoryOptions options, int free_mib, const PlacementOptions& where = {}) {
  options.prefix_reuse |= options.kvmem;
  const proto::Footprint cost{.device_name = "V100",
                              .free = free_mib * kMib,
                              .used = 300 * kMib,
                              .weights = 8000 * kMib,
                              .fixed = 500 * kMib,
                              .per_chunk_token = kMib / 4,
                              .per_slot = 100 * kMib,
                              .per_page = kMib,
                              .state_pages = 70,
                              .host_free = 32000 * kMib};
  return plan_memory(options, kModelContext, choose_placement(where, cards(2)), {cost, cost});
}

TEST_CASE("the plan says where weights grow, and only then") {
  const auto text = [](std::uint64_t growth) {
    const proto::Footprint cost{
        .free = 16000 * kMib, .per_page = kMib, .weight_growth = growth, .grown_types = "IQ2_S"};
    std::string all;
    for (const std::string& line :
         describe(plan_memory({}, kModelContext, choose_placement({}, cards(2)), {cost, cost}))) {
      all += line;
    }
    return all;
  };
  CHECK(text(2048 * kMib).find("IQ2_S take 2.00 GiB more") != std::string::npos);
  CHECK(text(0).find("IQ2_S") == std::string::npos);
}

/// Returns whether the message held any flag.
bool follow_advice(const std::string& message, MemoryOptions& options) {
  std::istringstream words(message);
  for (std::string word; words >> word;) {
    if (word == "--max-context") words >> options.max_context.emplace();
    if (word == "--kv-capacity") words >> options.kv_capacity.emplace();
    if (word == "--max-concurrency") words >> options.slots.emplace();
    if (word == "--prefill-chunk") words >> options.prefill_chunk.emplace();
  }
  return message.ends_with("would fit");
}

TEST_CASE("ranks take the cards that there are") {
  CHECK(indices(choose_placement({}, cards(4))) == std::vector{0, 1});
  CHECK(indices(choose_placement({.ranks = 4}, cards(3))) == std::vector{0, 1});
  CHECK(indices(choose_placement({.ranks = 1, .devices = {1, 0}}, cards(2))) == std::vector{1});
  CHECK(indices(choose_placement({.ranks = 2, .devices = {1}}, cards(2))) == std::vector{1});

  const Placement shared = choose_placement({.ranks = 2, .devices = {0, 0}}, cards(1));
  CHECK(indices(shared) == std::vector{0, 0});
  CHECK(shared.notice.empty());

  const Placement cpu = choose_placement({}, {.problem = "no driver"});
  CHECK(cpu.on_cpu());
  CHECK(cpu.ranks == 2);
  CHECK(cpu.notice == Contains("no driver"));
}

TEST_CASE("impossible placements are refused") {
  CHECK_THROWS_WITH_AS(choose_placement({.backend = "cuda"}, {.problem = "no driver"}), Contains("no driver"), Error);
  CHECK_THROWS_WITH_AS(choose_placement({.devices = {0}}, {}), Contains("drop --devices"), Error);
  CHECK_THROWS_WITH_AS(choose_placement({.devices = {5}}, cards(2)), Contains("choose from 0, 1"), Error);
  CHECK_THROWS_AS(choose_placement({.backend = "cpu", .devices = {0}}, {}), Error);
  CHECK_THROWS_AS(choose_placement({.ranks = kMaxRanks + 1}, {}), Error);
}

TEST_CASE("defaults take what fits and no more than can be used") {
  const MemoryPlan roomy = plan_27b({}, 32000);
  CHECK(roomy.max_context == kModelContext);
  CHECK(roomy.prefill_chunk == 4096);
  CHECK(roomy.slots == 8);
  CHECK(roomy.pages == 32000 - 8000 - 500 - 256 - 1024 - 800);
  CHECK(plan_27b({.max_context = 4096}, 32000).pages == 8 * 64);
  CHECK(plan_27b({.kv_capacity = 1000}, 32000).max_context == 1000);

  const MemoryPlan tight = plan_27b({}, 10000);
  CHECK(tight.prefill_chunk == 512);
  CHECK(tight.slots == 6);
  CHECK(tight.max_context == tight.pages * kPageTokens);
  CHECK(tight.max_context >= 32768);
}

TEST_CASE("ranks on one card or on the CPU share its memory") {
  CHECK(plan_27b({}, 32000, {.devices = {0, 0}}).pages == plan_27b({}, 16000).pages);
  const MemoryPlan cpu = plan_27b({}, 20000, {.backend = "cpu"});
  CHECK(cpu.prefill_chunk == 512);
  CHECK(cpu.pages == (10000 - 8500 - 128 - 800) / 2);
  CHECK(plan_27b({}, 500000, {.backend = "cpu"}).pages == kModelContext / kPageTokens);
}

TEST_CASE("a cap on each rank counts its context, and rehearses a smaller card") {
  const int pages_on_small_card = plan_27b({}, 16000 - 300).pages;
  CHECK(plan_27b({.rank_mib = 16000}, 80000).pages == pages_on_small_card);
  CHECK(plan_27b({.rank_mib = 16000}, 80000, {.devices = {0, 0}}).pages == pages_on_small_card);
  CHECK(plan_27b({.rank_mib = 80000}, 16000).pages == plan_27b({}, 16000).pages);
  CHECK(plan_27b({.rank_mib = 10300}, 500000, {.backend = "cpu"}).pages ==
        plan_27b({}, 20000, {.backend = "cpu"}).pages);
  CHECK_THROWS_WITH_AS(plan_27b({.rank_mib = 8000}, 80000), Contains("--device-memory-mib 8000"), Error);
}

TEST_CASE("what cannot work is refused") {
  CHECK_THROWS_WITH_AS(plan_27b({}, 8000), Contains("smaller file"), Error);
  CHECK_THROWS_WITH_AS(plan_27b({.max_context = kModelContext + 1}, 32000), Contains("--max-context 262144"), Error);
  CHECK_THROWS_WITH_AS(plan_27b({.max_context = 99, .kv_capacity = 64}, 32000), Contains("--kv-capacity 99"), Error);
}

TEST_CASE("a plan fits and obeys its flags, and so does the advice of a refusal") {
  std::mt19937 random(1);
  const auto maybe = [&](int most) { return random() % 2 ? std::optional<int>(1 + random() % most) : std::nullopt; };
  int advised = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    MemoryOptions options{maybe(kModelContext), maybe(kModelContext), maybe(kMaxSlots), maybe(8192)};
    if (options.kv_capacity) options.kv_capacity = std::max(options.kv_capacity, options.max_context);
    const int free_mib = 8900 + static_cast<int>(random() % 5000);
    try {
      plan_27b(options, free_mib);
    } catch (const Error& error) {
      REQUIRE(follow_advice(error.what(), options));
      ++advised;
    }
    const MemoryPlan got = plan_27b(options, free_mib);
    const RankMemory& rank = got.ranks[0];
    REQUIRE(rank.weights + rank.scratch + rank.slots + rank.kv <= rank.free);
    REQUIRE(got.max_context <= got.pages * kPageTokens);
    REQUIRE(got.max_context == options.max_context.value_or(got.max_context));
    REQUIRE(got.slots == options.slots.value_or(got.slots));
    REQUIRE(got.prefill_chunk == options.prefill_chunk.value_or(got.prefill_chunk));
    if (options.kv_capacity) REQUIRE(got.pages == ceil_div(*options.kv_capacity, kPageTokens));
  }
  CHECK(advised > 100);
}

TEST_CASE("swaps get host memory of their own, whatever the prefix cache has") {
  const MemoryOptions small{.max_context = 6400, .kv_capacity = 6400};
  CHECK(plan_27b(small, 16000).swap_pages == 7 * (100 + 70));
  CHECK(plan_27b({.max_context = 6400, .kv_capacity = 8 * 6400}, 16000).swap_pages == 0);
  CHECK(plan_27b({.kv_capacity = 256000, .prefix_reuse = true, .host_mib = 0}, 16000).swap_pages == 12000);
  CHECK(plan_27b({.kv_capacity = 256000, .prefix_reuse = true, .host_mib = 16000}, 16000).swap_pages == 6000);
}

TEST_CASE("--kvmem takes the context from host memory, and the window from the pool") {
  const MemoryPlan windowed = plan_27b({.kv_capacity = 96000, .kvmem = true}, 16000);
  CHECK(windowed.max_context == kModelContext);
  CHECK(windowed.window.pages == 1313);
  CHECK(windowed.window.host_pages == pages_for(kModelContext) + 140);
  CHECK(plan_27b({.kv_capacity = 96000, .host_mib = 4280, .kvmem = true}, 16000).max_context == 128000);
  CHECK(plan_27b({.kvmem = true}, 16000).window.pages == 0);
  CHECK_THROWS_WITH(plan_27b({.max_context = 200000, .kv_capacity = 96000, .host_mib = 4280, .kvmem = true}, 16000),
                    Contains("raise --host-kv-mib, or give --max-context 128000"));
  CHECK_THROWS_WITH(plan_27b({.kv_capacity = 96000, .kvmem = true, .retrieve_tokens = 90000}, 16000),
                    Contains("give --kvmem-retrieve"));
}

}  // namespace
}  // namespace tandem::plan
