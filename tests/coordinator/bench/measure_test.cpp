#include "coordinator/bench/measure.hpp"

#include <doctest/doctest.h>

#include <thread>
#include <utility>

#include "common/limits.hpp"
#include "coordinator/bench/prompts.hpp"
#include "coordinator/engine/engine.hpp"

namespace tandem::bench {
namespace {

/// In each round, as many drafts of a slot equal their samples as the slot's number says.
class FakeCluster final : public cluster::Cluster {
 public:
  explicit FakeCluster(const plan::MemoryPlan& memory) { status_.memory = memory; }

  [[nodiscard]] const cluster::ClusterStatus& status() const override { return status_; }
  void wake() override {}
  [[nodiscard]] std::chrono::duration<double> step_timeout() const override { return {}; }
  void stop() override {}
  cluster::ClusterStatus restart(const std::function<void()>& /*on_wake*/) override { return status(); }

  std::optional<proto::StepResult> wait() override {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
    return std::exchange(result_, std::nullopt);
  }

  void send(cluster::CommandBody command) override {
    result_.emplace();
    if (const auto* chunk = std::get_if<proto::Prefill>(&command)) {
      result_->sequences.emplace_back().samples.resize(chunk->sample ? 1 : 0, {.token = first_token});
    }
    if (const auto* round = std::get_if<proto::Round>(&command)) {
      for (const proto::RoundEntry& entry : round->entries) {
        proto::SequenceResult& sequence = result_->sequences.emplace_back();
        sequence.samples.resize(1 + entry.draft_count);
        for (int i = 0; i < entry.draft_count; ++i) sequence.drafts.push_back(i < entry.slot ? 0 : 1);
      }
    }
  }

  int first_token = 0;

 private:
  cluster::ClusterStatus status_;
  std::optional<proto::StepResult> result_;
};

std::vector<Measurement> run(const Plan& plan, int pages, int max_context, int first_token = 0) {
  FakeCluster cluster({.max_context = max_context, .pages = pages, .slots = kMaxSlots, .prefill_chunk = 100});
  cluster.first_token = first_token;
  engine::EngineOptions options;
  options.vocabulary.token_bytes.resize(50);
  if (plan.drafts > 0) options.speculation = {.drafter = proto::DrafterKind::kMtp, .draft_tokens = plan.drafts};
  engine::Engine engine(cluster, options);
  return measure(engine, cluster.status().memory, plan, std::bind_front(random_prompt, 50));
}

TEST_CASE("acceptance counts the drafts that equal their samples") {
  const auto rows = run({.depths = {250}, .concurrencies = {8, 1, 3}, .rounds = 20, .drafts = 2}, 100000, 500000);
  REQUIRE(rows.size() == 3);
  CHECK(rows[0].tokens_per_round == 1);
  CHECK(rows[0].acceptance == 0);
  CHECK(rows[1].concurrency == 3);
  CHECK(rows[1].tokens_per_round == 2);
  CHECK(rows[1].acceptance == 0.5);
  CHECK(rows[2].tokens_per_round == (1 + 2 + 6 * 3) / 8.0);
}

TEST_CASE("what does not fit is left out") {
  const auto rows = run({.depths = {1, 63999, 40000}, .concurrencies = {1, 2}, .rounds = 4}, 1000, 64000);
  REQUIRE(rows.size() == 3);
  CHECK(rows[1].concurrency == 2);
  CHECK(rows[2].depth == 40000);
  CHECK(rows[2].concurrency == 1);
}

TEST_CASE("a request that fails ends the benchmark") {
  CHECK_THROWS_WITH_AS(run({.depths = {8}}, 1000, 64000, -1), doctest::Contains("not finite"), Error);
}

}  // namespace
}  // namespace tandem::bench
