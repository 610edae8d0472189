#include "tests/coordinator/engine/simulation.hpp"

namespace tandem::engine {
namespace {

const plan::MemoryPlan kPlan = with_swaps({.max_context = 640,
                                           .pages = 14,
                                           .slots = 3,
                                           .prefill_chunk = 100,
                                           .state_pages = 2,
                                           .prefix_reuse = true,
                                           .host_pages = 10,
                                           .disk_pages = 40});

Request request_of(int prompt_tokens, int max_tokens) {
  return {.prompt = std::vector<int>(prompt_tokens, 1), .max_tokens = max_tokens, .ignore_eos = true};
}

TEST_CASE("replies, constrained or scored ones too, are the same however often the workers fail") {
  for (unsigned seed = 0; seed < 20; ++seed) {
    CAPTURE(seed);
    Dice dice{std::mt19937(seed)};
    Simulation simulation(kPlan, kDrafting);
    for (int turn = 0; turn < 400; ++turn) {
      if (simulation.clients.size() < 5 && dice.one_in(5)) {
        Request request = request_of(1, dice.from(0, 80));
        request.prompt = dice.letters(dice.from(1, 560));
        request.score_prompt = dice.one_in(4);
        if (dice.one_in(2)) request.constraint = std::make_shared<ToyConstraint>();
        simulation.add(request);
      }
      if (dice.one_in(30)) simulation.crash();
      simulation.step();
    }
    simulation.run_to_the_end();
    CHECK(simulation.finishes.size() > 5);
  }
}

TEST_CASE("a sequence that starts again tells the workers what it had generated") {
  Simulation simulation(kPlan, {});
  const RequestId id = simulation.add(request_of(10, 20));
  while (simulation.count<proto::Round>() < 4) simulation.step();
  CHECK(simulation.crash() == 0);
  simulation.step();
  CHECK(std::get<proto::Open>(simulation.commands.back()).generated == simulation.clients.at(id).outcome.tokens);
}

TEST_CASE("a prompt that fails twice at the same tokens is the culprit, and at others it is not") {
  Simulation simulation(kPlan, {});
  const RequestId id = simulation.add(request_of(500, 5));
  const auto crash_after = [&](int steps) {
    for (int i = 0; i < steps; ++i) simulation.step();
    return simulation.crash();
  };
  CHECK(crash_after(3) == 0);
  CHECK(crash_after(1) == 0);
  CHECK(crash_after(3) == 0);
  CHECK(crash_after(3) == id);
  simulation.run_to_the_end();
}

TEST_CASE("after a failed round its sequences run alone, and only the one that fails again is lost") {
  Simulation simulation(kPlan, {});
  const RequestId innocent = simulation.add(request_of(10, 20));
  const RequestId guilty = simulation.add(request_of(11, 20));
  const auto read_prompts = [&] {
    while (simulation.scheduler.progress().back().phase != RequestProgress::Phase::kWriting) simulation.step();
  };
  read_prompts();
  CHECK(simulation.crash() == 0);
  read_prompts();
  CHECK(simulation.crash() == guilty);
  simulation.run_to_the_end();
  CHECK(simulation.finishes.contains(innocent));
}

}  // namespace
}  // namespace tandem::engine
