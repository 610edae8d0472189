#include "coordinator/engine/draft/draft_tuner.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <random>
#include <set>
#include <vector>

namespace tandem::engine {
namespace {

/// A round's milliseconds, roughly as on two V100s.
using RoundCost = std::function<double(RoundLoad load, int drafts)>;

double dense_cost(RoundLoad load, int drafts) {
  const int rows = load.sequences * (drafts + 1);
  return 11 + 2.5 * (ceil_div(rows, 8) - 1) + load.depth / 85000.0 * std::max(1.7, 0.37 * (drafts + 1));
}
double chain_cost(RoundLoad load, int drafts) { return dense_cost(load, drafts) + 0.5 * drafts; }
double block_cost(RoundLoad load, int drafts) { return dense_cost(load, drafts) + (drafts > 0 ? 1.2 : 0); }
/// Each row reads 8 of 256 experts.
double experts_cost(RoundLoad load, int drafts) {
  return 2.5 + 24 * (1 - std::pow(1 - 8 / 256.0, load.sequences * (drafts + 1))) + 0.3 * drafts;
}

struct Traffic {
  RoundCost cost;
  double chance = 0;
  RoundLoad load{};
  double late_chance = chance;  ///< Of the drafts after the seventh.

  [[nodiscard]] int most() const { return std::min(kMaxSequenceRows, kMaxRoundRows / load.sequences) - 1; }
  [[nodiscard]] double chance_at(int place) const { return place < 7 ? chance : late_chance; }

  /// The expected tokens a millisecond.
  [[nodiscard]] double rate(int drafts) const {
    double tokens = 1;
    for (int place = drafts - 1; place >= 0; --place) tokens = 1 + chance_at(place) * tokens;
    return tokens / cost(load, drafts);
  }
};

/// Times vary by 3%, one round in 200 stalls, and a shape's first round records its graph.
struct TunedServer {
  /// Returns the speed as a share of the best fixed count's.
  double run(const Traffic& traffic, int rounds = 1000) {
    std::vector<Acceptance> streams(traffic.load.sequences);
    double best = 0;
    for (int drafts = 0; drafts <= traffic.most(); ++drafts) best = std::max(best, traffic.rate(drafts));
    double tokens = 0;
    double milliseconds = 0;
    uses = {};
    for (int round = 0; round < rounds; ++round) {
      std::vector<double> chances(streams.size());
      std::ranges::transform(streams, chances.begin(), &Acceptance::chance);
      const int drafts = tuner.choose(chances, traffic.load.depth, traffic.most());
      for (Acceptance& stream : streams) {
        int accepted = 0;
        while (accepted < drafts && uniform() < traffic.chance_at(accepted)) ++accepted;
        tuner.record_drafts(stream, drafts, accepted);
      }
      const double cost = traffic.cost(traffic.load, drafts);
      const bool is_slow = shapes.insert({traffic.load.sequences, drafts}).second || uniform() < 0.005;
      tuner.record_time(traffic.load, drafts, is_slow ? 500 : cost * (0.97 + 0.06 * uniform()));
      tokens += traffic.rate(drafts) * cost;
      milliseconds += cost;
      ++uses.at(drafts);
    }
    return tokens / milliseconds / best;
  }

  [[nodiscard]] int usual_drafts() const { return static_cast<int>(std::ranges::max_element(uses) - uses.begin()); }
  double uniform() { return static_cast<double>(random()) * 0x1p-32; }

  DraftTuner tuner;
  std::mt19937 random{20};
  std::set<std::pair<int, int>> shapes;
  std::array<int, kMaxSequenceRows> uses{};  ///< In the last run, by drafts.
};

TEST_CASE("the tuner comes close to the best fixed count, for a chain, a block drafter and a mixture of experts") {
  for (int model = 0; const RoundCost cost : {chain_cost, block_cost, experts_cost}) {
    for (const RoundLoad load : {RoundLoad{1, 1000}, {1, 200'000}, {3, 60'000}, {5, 5000}, {8, 8000}}) {
      for (const double chance : {0.05, 0.5, 0.75, 0.9, 0.98}) {
        CAPTURE(model);
        CAPTURE(load.sequences);
        CAPTURE(load.depth);
        CAPTURE(chance);
        const double share = TunedServer().run({cost, chance, load});
        CHECK(share > 0.95);
      }
    }
    ++model;
  }
}

TEST_CASE_FIXTURE(TunedServer, "a deep and a shallow conversation that take turns each get their own count") {
  for (int turn = 0; turn < 4; ++turn) {
    run({block_cost, 0.92, {1, 1000}}, 200);
    CHECK(usual_drafts() == 15);
    run({[](RoundLoad /*load*/, int drafts) { return 15 + 3 * std::max(drafts, 4); }, 0.7, {1, 250'000}}, 200);
    CHECK(usual_drafts() == 4);
  }
}

TEST_CASE_FIXTURE(TunedServer, "the tuner learns that a drafter is poor beyond the width that it was trained for") {
  CHECK(run({block_cost, 0.95, {}, 0.2}, 2000) > 0.97);
  CHECK(usual_drafts() == 7);
}

TEST_CASE_FIXTURE(TunedServer, "drafts stop while none is kept or rows are dear, and come back afterwards") {
  run({experts_cost, 0});
  CHECK(usual_drafts() == 0);
  CHECK(run({experts_cost, 0.9}, 300) > 0.93);

  run({[](RoundLoad /*load*/, int drafts) { return 10 + 10 * drafts; }, 0.8, {3, 1000}});
  CHECK(usual_drafts() == 0);
  run({chain_cost, 0.8, {3, 1000}}, 2000);
  CHECK(run({chain_cost, 0.8, {3, 1000}}) > 0.95);
}

TEST_CASE("acceptance counts drafts up to the first miss, and recovers when none are made") {
  Acceptance acceptance;
  for (int round = 0; round < 100; ++round) acceptance.record(7, 1);
  CHECK(acceptance.chance() == doctest::Approx(0.5).epsilon(0.02));
  for (int round = 0; round < 100; ++round) acceptance.record(0, 0);
  CHECK(acceptance.chance() > 0.7);
}

}  // namespace
}  // namespace tandem::engine
