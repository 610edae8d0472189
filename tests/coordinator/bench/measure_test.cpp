#include "coordinator/bench/measure.hpp"

#include <doctest/doctest.h>

#include <array>

#include "common/limits.hpp"
#include "coordinator/bench/prompts.hpp"

namespace tandem::bench {
namespace {

/// Keeps `slot` drafts of each round of that slot, and checks that a stream stays within its pages.
class FakeCluster final : public cluster::Cluster {
 public:
  explicit FakeCluster(const cluster::MemoryPlan& memory) { status_.memory = memory; }

  [[nodiscard]] const cluster::ClusterStatus& status() const override { return status_; }
  void wake() override {}
  cluster::ClusterStatus restart(const std::function<void()>& /*on_wake*/) override { return status(); }
  std::optional<proto::StepResult> wait() override { return result_; }

  void send(cluster::CommandBody command) override {
    result_ = {};
    if (const auto* open = std::get_if<proto::Open>(&command)) slots_.at(open->slot) = {};
    if (const auto* chunk = std::get_if<proto::Prefill>(&command)) prefill(*chunk);
    if (const auto* round = std::get_if<proto::Round>(&command)) {
      for (const proto::RoundEntry& entry : round->entries) decode(entry);
    }
  }

 private:
  struct Slot {
    int length = 0;
    int room = 0;
  };

  void prefill(const proto::Prefill& chunk) {
    Slot& slot = slots_.at(chunk.slot);
    REQUIRE(chunk.position == slot.length);
    REQUIRE(std::ssize(chunk.tokens) <= status_.memory.prefill_chunk);
    for (const int page : chunk.new_pages) REQUIRE(page < status_.memory.pages);
    slot.length += static_cast<int>(chunk.tokens.size());
    slot.room += static_cast<int>(chunk.new_pages.size()) * kPageTokens;
    result_.sequences.push_back({.samples = std::vector<proto::Sample>(chunk.sample ? 1 : 0)});
  }

  void decode(const proto::RoundEntry& entry) {
    Slot& slot = slots_.at(entry.slot);
    slot.length += entry.keep;
    REQUIRE(entry.position == slot.length);
    REQUIRE(entry.position + entry.mtp_drafts + 2 <= slot.room);
    proto::SequenceResult& sequence = result_.sequences.emplace_back();
    sequence.samples.resize(1 + entry.mtp_drafts);
    for (int i = 0; i < entry.mtp_drafts; ++i) sequence.drafts.push_back(i < entry.slot ? 0 : 1);
  }

  cluster::ClusterStatus status_;
  std::array<Slot, kMaxSlots> slots_;
  proto::StepResult result_;
};

std::vector<Measurement> run(const Plan& plan, int pages) {
  FakeCluster cluster({.max_context = 1000, .pages = pages, .slots = kMaxSlots, .prefill_chunk = 100});
  return measure(cluster, plan, std::bind_front(random_prompt, 50));
}

TEST_CASE("acceptance counts the drafts that equal their samples") {
  const auto rows = run({.depths = {250}, .concurrencies = {8, 1, 3}, .rounds = 20, .drafts = 2}, 1000);
  REQUIRE(rows.size() == 3);
  CHECK(rows[0].tokens_per_round == 1);
  CHECK(rows[0].acceptance == 0);
  CHECK(rows[1].concurrency == 3);
  CHECK(rows[1].tokens_per_round == 2);
  CHECK(rows[1].acceptance == 0.5);
  CHECK(rows[2].tokens_per_round == (1 + 2 + 6 * 3) / 8.0);
}

TEST_CASE("what does not fit is left out") {
  const auto rows = run({.depths = {1, 999, 600}, .concurrencies = {1, 2}, .rounds = 4}, 16);
  REQUIRE(rows.size() == 3);
  CHECK(rows[1].concurrency == 2);
  CHECK(rows[2].depth == 600);
  CHECK(rows[2].concurrency == 1);
}

}  // namespace
}  // namespace tandem::bench
