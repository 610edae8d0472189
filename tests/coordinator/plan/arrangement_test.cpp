#include <doctest/doctest.h>

#include <random>

#include "common/limits.hpp"
#include "coordinator/plan/memory_plan.hpp"

namespace tandem::plan {
namespace {

constexpr int kContextPages = 512;
/// Weights, fixed buffers, the margin and graphs, a chunk of 4096, eight slots and the context.
constexpr int kRoomyMib = 9000 + 700 + 256 + 1024 + 800 + kContextPages;

/// One rank with 20 low-bit matrices that each grow by 100 MiB. The even ones are IQ2_S, the odd ones IQ3_S.
struct SmallCard {
  MemoryPlan plan(int free_mib) {
    proto::Footprint cost{.free = free_mib * kMib,
                          .weights = 9000 * kMib,
                          .fixed = 700 * kMib,
                          .per_chunk_token = kMib / 4,
                          .per_slot = 100 * kMib,
                          .per_page = kMib,
                          .host_free = host_mib * kMib,
                          .leeway = {.embedding = 600 * kMib, .tower = 500 * kMib, .scratch = 250 * kMib}};
    for (int i = 0; i < 20; ++i) cost.leeway.matrices.push_back({100 * kMib, {{i % 2 == 0 ? "IQ2_S" : "IQ3_S", 1000}}});
    const MemoryPlan result = plan_memory(options, 262144, {.ranks = 1, .devices = {Device{}}}, {cost}, [this] {
      ++timings;
      return gains;
    });
    log.clear();
    for (const std::string& line : describe(result)) log += line + "\n";
    return result;
  }

  /// The embedding, the tower and the scratch.
  std::array<bool, 3> savings(int free_mib) {
    const proto::Arrangement choice = plan(free_mib).arrangement;
    return {choice.embedding_on_host, choice.tower_on_host, choice.lean_scratch};
  }

  MemoryOptions options{.max_context = kContextPages * kPageTokens};
  Gains gains{{"IQ2_S", 1}, {"IQ3_S", 2}};
  int host_mib = 32000;
  int timings = 0;
  std::string log;
};

TEST_CASE_FIXTURE(SmallCard, "short memory moves the embedding, then the tower, and then shrinks the scratch") {
  CHECK(savings(kRoomyMib) == std::array{false, false, false});
  CHECK(savings(kRoomyMib - 1) == std::array{true, false, false});
  CHECK(log == doctest::Contains("embedding table is in host memory, which saves 600 MiB"));
  CHECK(savings(kRoomyMib - 601) == std::array{true, true, false});
  CHECK(savings(kRoomyMib - 1101) == std::array{true, true, true});
  CHECK(plan(kRoomyMib - 1350).prefill_chunk == 4096);
  CHECK(plan(kRoomyMib - 1351).prefill_chunk == 2048);
  CHECK(plan(kRoomyMib - 1351).ranks[0].weights == 7900 * kMib);
}

TEST_CASE_FIXTURE(SmallCard, "a context that nobody asked for is worth the embedding, but not the scratch") {
  options.max_context.reset();
  CHECK(savings(kRoomyMib) == std::array{true, true, false});
  CHECK(plan(kRoomyMib).max_context == (kContextPages + 1100) * kPageTokens);
  CHECK(log == doctest::Contains("all 20 low-bit matrices (IQ2_S, IQ3_S) stay compact"));
  CHECK(timings == 0);
}

TEST_CASE_FIXTURE(SmallCard, "what moves to the host must fit there, and is not promised to the cache as well") {
  options.prefix_reuse = true;
  CHECK(plan(kRoomyMib - 1).host_pages == (32000 - 600) / 4);
  host_mib = 550;
  CHECK(savings(kRoomyMib - 1) == std::array{false, true, false});
}

TEST_CASE_FIXTURE(SmallCard, "spare room goes to the matrices that gain most") {
  CHECK(plan(kRoomyMib + 99).arrangement.expanded.empty());
  CHECK(plan(kRoomyMib + 350).arrangement.expanded == std::vector{15, 17, 19});
  CHECK(log == doctest::Contains("3 of 20 low-bit matrices (IQ3_S) are expanded, which takes 300 MiB"));
  CHECK(plan(kRoomyMib + 350).ranks[0].weights == 9300 * kMib);
  CHECK(plan(kRoomyMib + 2000).arrangement.expanded.size() == 20);

  gains["IQ3_S"] = 0;
  CHECK(plan(kRoomyMib + 2000).arrangement.expanded.size() == 10);
  gains["IQ2_S"] = 0;
  CHECK(plan(kRoomyMib + 2000).arrangement.expanded.empty());
  CHECK(log == doctest::Contains("no faster"));
}

TEST_CASE_FIXTURE(SmallCard, "flags force an arrangement, and nothing is timed") {
  options.arrangement = {LowBit::kCompact, true, true};
  CHECK(savings(80000) == std::array{true, true, false});
  CHECK(plan(80000).arrangement.expanded.empty());
  options.arrangement = {LowBit::kExpanded};
  CHECK(plan(kRoomyMib + 1999).arrangement.expanded.size() == 20);
  CHECK(savings(kRoomyMib + 1999) == std::array{true, false, false});
  CHECK_THROWS_AS(plan(10000), Shortage);
  CHECK(timings == 0);
}

TEST_CASE_FIXTURE(SmallCard, "whatever is arranged fits, and expanding costs no context") {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    const int free_mib = 9400 + static_cast<int>(random() % 8000);
    options = {.max_context = random() % 2 == 0 ? std::optional<int>(1 + random() % 32768) : std::nullopt};
    const MemoryPlan got = plan(free_mib);
    const RankMemory& rank = got.ranks[0];
    REQUIRE(rank.weights + rank.scratch + rank.slots + rank.kv + 256 * kMib <= rank.free);
    options.arrangement.low_bit = LowBit::kCompact;
    const MemoryPlan compact = plan(free_mib);
    REQUIRE(std::tie(got.max_context, got.slots, got.prefill_chunk) ==
            std::tie(compact.max_context, compact.slots, compact.prefill_chunk));
  }
}

}  // namespace
}  // namespace tandem::plan
