#include "coordinator/cluster/launch_tuning.hpp"

#include <doctest/doctest.h>

#include <array>
#include <fstream>
#include <map>
#include <set>
#include <utility>

#include "common/limits.hpp"
#include "coordinator/cluster/worker_group.hpp"

namespace tandem::cluster {
namespace {

namespace fs = std::filesystem;
using Milliseconds = std::chrono::duration<double, std::milli>;

/// Its rounds take a given time under each configuration, on a clock of its own.
class FakeCard final : public Cluster {
 public:
  explicit FakeCard(std::vector<double> round_ms) : round_ms_(std::move(round_ms)) {
    status_.memory = {.max_context = 65536, .pages = 1024, .slots = 8, .prefill_chunk = 4096};
  }

  [[nodiscard]] const ClusterStatus& status() const override { return status_; }
  void wake() override {}
  [[nodiscard]] std::chrono::duration<double> step_timeout() const override { return {}; }
  void stop() override {}
  ClusterStatus restart(const std::function<void()>& /*on_wake*/) override { return status_; }
  std::optional<proto::StepResult> wait() override { return proto::StepResult{}; }

  void send(CommandBody command) override {
    if (const auto* configure = std::get_if<proto::Configure>(&command)) {
      configuration_ = configure->launch_configuration;
      avoids_route_ = !configure->avoided_routes.empty();
      has_graph_ = false;
    } else if (const auto* round = std::get_if<proto::Round>(&command)) {
      int rows = 0;
      for (const proto::RoundEntry& entry : round->entries) {
        rows += entry.rows();
        CHECK(entry.position == slots_.at(entry.slot).length);
        CHECK(entry.position + entry.rows() + 1 <= slots_.at(entry.slot).pages * kPageTokens);
      }
      const int depth = round->entries[0].position;
      timed_rounds.insert({rows, round->entries[0].draft_count, depth});
      // Recording is slowest for the configurations that are then fastest.
      elapsed_ms += round_ms_.at(configuration_) + (std::exchange(has_graph_, true) ? 0 : 50 * configuration_);
      if (rows == 40 && configuration_ == 2) elapsed_ms += third_ms_at_40_rows;
      if (rows == 5 && depth > 1 && configuration_ == 2) elapsed_ms += third_ms_at_depth;
    } else if (const auto* chunk = std::get_if<proto::Prefill>(&command)) {
      Slot& slot = slots_[chunk->slot];
      CHECK(chunk->position == slot.length);
      CHECK(std::ssize(chunk->tokens) <= status_.memory.prefill_chunk);
      slot.length += static_cast<int>(chunk->tokens.size());
      slot.pages += static_cast<int>(chunk->new_pages.size());
      CHECK(slot.pages == pages_for(slot.length + 1));
      for (const int page : chunk->new_pages) CHECK((page < status_.memory.pages && used_pages_.insert(page).second));
      const double share = static_cast<double>(chunk->tokens.size()) / 2048;
      elapsed_ms += share * (chunk->position / 20.0 + (avoids_route_ ? stand_in_ms : chunk_ms));
    }
  }

  /// Returns the configuration that the card is left in.
  int tune(const StartCache& cache) {
    tuner().choose_launch({"default", "wide", "deep"}, cache);
    CHECK(choice_.launch_configuration == configuration_);
    return configuration_;
  }

  /// Returns whether the card is left avoiding the route.
  bool tune_route(const StartCache& cache, int max_context = 65536) {
    status_.memory.max_context = max_context;
    const bool avoided = tuner().avoid_if_slower("GEMMs", cache);
    CHECK(avoided == avoids_route_);
    return avoided;
  }

  plan::MemoryPlan& memory() { return status_.memory; }

  proto::Measure model{.vocab_size = 100, .speculative = true};
  double third_ms_at_40_rows = 0;
  double third_ms_at_depth = 0;
  double chunk_ms = 800;  ///< For 2,048 tokens at no depth, as on two V100s.
  double stand_in_ms = 800;
  std::set<std::array<int, 3>> timed_rounds;  ///< Their rows, and the first entry's draft_count and position.
  double elapsed_ms = 0;

 private:
  struct Slot {
    int length = 0;
    int pages = 0;
  };

  Tuner tuner() {
    return {*this, model, choice_, [this] {
              return std::chrono::steady_clock::time_point(
                  duration_cast<std::chrono::nanoseconds>(Milliseconds(elapsed_ms)));
            }};
  }

  proto::Configure choice_;
  bool avoids_route_ = false;
  std::map<int, Slot> slots_;
  std::set<int> used_pages_;
  std::vector<double> round_ms_;
  ClusterStatus status_;
  int configuration_ = 0;
  bool has_graph_ = false;
};

StartKey v100_key() { return {.cards = "V100, V100", .build = "1", .model = "27B \xff", .ranks = 2}; }

int tune_afresh(std::vector<double> round_ms) { return FakeCard(std::move(round_ms)).tune({"", v100_key()}); }

TEST_CASE("the default stays unless another configuration is clearly faster") {
  CHECK(tune_afresh({20, 19.7, 19.5}) == 2);
  CHECK(tune_afresh({20, 19.7, 25}) == 1);
  CHECK(tune_afresh({20, 19.95, 19.92}) == 0);
  CHECK(tune_afresh({0.3, 0.28, 0.29}) == 0);
}

TEST_CASE("a slow card is timed for fewer rounds") {
  FakeCard card({1500, 1400, 1500});
  CHECK(card.tune({"", v100_key()}) == 1);
  CHECK(card.elapsed_ms < 45000);
}

TEST_CASE("rounds of one stream, of eight and of a long context all count") {
  for (const auto slower : {&FakeCard::third_ms_at_40_rows, &FakeCard::third_ms_at_depth}) {
    FakeCard card({20, 19.5, 19});
    card.*slower = 3;
    CHECK(card.tune({"", v100_key()}) == 1);
  }
}

TEST_CASE("the timed rounds draft as the server does, and the long context is what ten seconds can read") {
  using Rounds = std::set<std::array<int, 3>>;
  const auto timed = [](proto::DrafterKind drafter, bool speculative) {
    FakeCard card({20, 20, 20});
    card.model.drafter.kind = drafter;
    card.model.speculative = speculative;
    card.tune({"", v100_key()});
    CHECK(card.elapsed_ms < 30000);
    return card.timed_rounds;
  };
  CHECK(timed(proto::DrafterKind::kMtp, true) == Rounds{{5, 4, 1}, {5, 4, 18432}, {40, 4, 18432}});
  CHECK(timed(proto::DrafterKind::kNone, true) == Rounds{{5, 0, 1}, {5, 0, 18432}, {40, 0, 18432}});
  CHECK(timed(proto::DrafterKind::kNone, false) == Rounds{{1, 0, 1}, {1, 0, 18432}, {8, 0, 18432}});
}

TEST_CASE("the timed rounds fit any memory plan") {
  for (const int pages : {1, 3, 8, 9, 4096}) {
    for (const int slots : {1, 8}) {
      for (const int chunk : {1, 61, 4096}) {
        FakeCard card({20, 10, 20});
        card.memory() = {.max_context = pages * kPageTokens, .pages = pages, .slots = slots, .prefill_chunk = chunk};
        card.chunk_ms = 20'400;  // Time runs out near the end of a page.
        CHECK(card.tune({"", v100_key()}) == 1);
      }
    }
  }
}

TEST_CASE("a prefill route is avoided only if its stand-in is clearly faster at the same depth") {
  const PrivateFolder folder;
  const StartCache cache(folder.path(), v100_key(), kRouteChoice);
  const auto avoids = [](double stand_in_ms, const StartCache& where, int max_context = 65536) {
    FakeCard card({});
    card.stand_in_ms = stand_in_ms;
    const bool avoided = card.tune_route(where, max_context);
    CHECK(card.elapsed_ms < 15000);
    return avoided;
  };
  CHECK_FALSE(avoids(797, {"", v100_key()}));
  CHECK_FALSE(avoids(770, cache, 4096));
  CHECK_FALSE(cache.read());
  CHECK(avoids(770, cache));
  CHECK(avoids(900, cache, 4096));
}

TEST_CASE("a launch cache of version 1 still opens") {
  const PrivateFolder folder;
  std::ofstream(fs::path(folder.path()) / "launch-v1-1eff941de6a42a7b.json")
      << R"({"configuration": "deep", "version": 1,
             "key": {"build": "1", "cards": "V100, V100", "model": "27B \ufffd", "ranks": 2}})";
  CHECK(StartCache(folder.path(), v100_key()).read() == "deep");
}

TEST_CASE("a choice is cached for its key alone") {
  const PrivateFolder home;
  const fs::path folder = fs::path(home.path()) / "cache" / "tandem";
  CHECK(FakeCard({20, 20, 10}).tune({folder, v100_key()}) == 2);

  FakeCard again({20, 10, 20});
  CHECK(again.tune({folder, v100_key()}) == 2);
  CHECK(again.elapsed_ms == 0);

  std::vector<StartKey> others(4, v100_key());
  others[0].cards = "T4, T4";
  others[1].build = "2";
  others[2].model = "9B";
  others[3].ranks = 1;
  for (const StartKey& key : others) CHECK(FakeCard({20, 10, 20}).tune({folder, key}) == 1);
  CHECK(std::distance(fs::directory_iterator(folder), {}) == 5);
}

TEST_CASE("a cache that cannot be used does not stop the start") {
  const PrivateFolder folder;
  const StartCache cache(folder.path(), v100_key());
  cache.write("no longer offered");
  const fs::path file = fs::directory_iterator(folder.path())->path();
  CHECK(FakeCard({20, 10, 20}).tune(cache) == 1);

  for (const char* contents : {"", "{\"version\": 1", "[]", R"({"version": 2, "key": {}, "configuration": "wide"})"}) {
    std::ofstream(file) << contents;
    CHECK(FakeCard({20, 20, 10}).tune(cache) == 2);
    CHECK(cache.read() == "deep");
  }
  CHECK(FakeCard({20, 10, 20}).tune({file / "below-a-file", v100_key()}) == 1);
}

TEST_CASE("the key ignores the flags that must not change the output") {
  ClusterOptions options{.placement = {.ranks = 1, .devices = {{.name = "V100"}}}, .worker_program = FAKE_WORKER};
  const PrivateFolder folder;
  StartCache(folder.path(), launch_key(options, "volta")).write("wide");

  options.model = {.kv_type = KvType::kF16, .drafter = {.path = "mtp.gguf", .vocabulary = {1, 2}}, .speculative = true};
  options.memory = {.max_context = 64, .slots = 1, .prefill_chunk = 128};
  options.cuda_graphs = false;
  CHECK(StartCache(folder.path(), launch_key(options, "volta")).read() == "wide");
  CHECK_FALSE(StartCache(folder.path(), launch_key(options, "native")).read());
}

}  // namespace
}  // namespace tandem::cluster
