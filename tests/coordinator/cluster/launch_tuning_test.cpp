#include "coordinator/cluster/launch_tuning.hpp"

#include <doctest/doctest.h>

#include <fstream>
#include <utility>

#include "coordinator/cluster/worker_group.hpp"

namespace tandem::cluster {
namespace {

namespace fs = std::filesystem;
using Milliseconds = std::chrono::duration<double, std::milli>;

/// Its rounds take a given time under each configuration, on a clock of its own.
class FakeCard final : public Cluster {
 public:
  explicit FakeCard(std::vector<double> round_ms) : round_ms_(std::move(round_ms)) {}

  [[nodiscard]] const ClusterStatus& status() const override { return status_; }
  void wake() override {}
  ClusterStatus restart(const std::function<void()>& /*on_wake*/) override { return status_; }
  std::optional<proto::StepResult> wait() override { return proto::StepResult{}; }

  void send(CommandBody command) override {
    if (const auto* configure = std::get_if<proto::Configure>(&command)) {
      configuration_ = configure->launch_configuration;
      has_graph_ = false;
    } else if (std::holds_alternative<proto::Round>(command)) {
      // Recording is slowest for the configurations that are then fastest.
      elapsed_ms += round_ms_.at(configuration_) + (std::exchange(has_graph_, true) ? 0 : 50 * configuration_);
    }
  }

  /// Returns the configuration that the card is left in.
  int tune(const LaunchCache& cache) {
    const auto now = [this] {
      return std::chrono::steady_clock::time_point(duration_cast<std::chrono::nanoseconds>(Milliseconds(elapsed_ms)));
    };
    const int choice = tune_launches(*this, {"default", "wide", "deep"}, cache, now);
    CHECK(choice == configuration_);
    return configuration_;
  }

  double elapsed_ms = 0;

 private:
  std::vector<double> round_ms_;
  ClusterStatus status_;
  int configuration_ = 0;
  bool has_graph_ = false;
};

LaunchKey v100_key() { return {.cards = "V100, V100", .build = "1", .model = "27B \xff", .ranks = 2}; }

int tune_afresh(std::vector<double> round_ms) { return FakeCard(std::move(round_ms)).tune({"", v100_key()}); }

TEST_CASE("the default stays unless another configuration is clearly faster") {
  CHECK(tune_afresh({20, 19.7, 19.5}) == 2);
  CHECK(tune_afresh({20, 19.7, 25}) == 1);
  CHECK(tune_afresh({20, 19.9, 19.85}) == 0);
  CHECK(tune_afresh({0.3, 0.28, 0.29}) == 0);
}

TEST_CASE("a slow card is timed for fewer rounds") {
  FakeCard card({1500, 1400, 1500});
  CHECK(card.tune({"", v100_key()}) == 1);
  CHECK(card.elapsed_ms < 20000);
}

TEST_CASE("a choice is cached for its key alone") {
  const PrivateFolder home;
  const fs::path folder = fs::path(home.path()) / "cache" / "tandem";
  CHECK(FakeCard({20, 20, 10}).tune({folder, v100_key()}) == 2);

  FakeCard again({20, 10, 20});
  CHECK(again.tune({folder, v100_key()}) == 2);
  CHECK(again.elapsed_ms == 0);

  std::vector<LaunchKey> others(4, v100_key());
  others[0].cards = "T4, T4";
  others[1].build = "2";
  others[2].model = "9B";
  others[3].ranks = 1;
  for (const LaunchKey& key : others) CHECK(FakeCard({20, 10, 20}).tune({folder, key}) == 1);
  CHECK(std::distance(fs::directory_iterator(folder), {}) == 5);
}

TEST_CASE("a cache that cannot be used does not stop the start") {
  const PrivateFolder folder;
  const LaunchCache cache(folder.path(), v100_key());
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
  LaunchCache(folder.path(), launch_key(options, "volta")).write("wide");

  options.model = {.mtp_path = "mtp.gguf", .kv_dtype = "f16", .draft_vocabulary = {1, 2}, .speculative = true};
  options.memory = {.max_context = 64, .slots = 1, .prefill_chunk = 128};
  options.cuda_graphs = false;
  CHECK(LaunchCache(folder.path(), launch_key(options, "volta")).read() == "wide");
  CHECK_FALSE(LaunchCache(folder.path(), launch_key(options, "native")).read());
}

}  // namespace
}  // namespace tandem::cluster
