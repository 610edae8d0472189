#include "coordinator/engine/validation.hpp"
#include "coordinator/engine/window/retrieval.hpp"
#include "tests/coordinator/engine/simulation.hpp"

namespace tandem::engine {
namespace {

constexpr int kPoolTokens = 16 * kPageTokens;

plan::MemoryPlan windowed_plan(int host_pages = 200) {
  return with_swaps(
      {.max_context = 3000,
       .pages = 16,
       .slots = 3,
       .prefill_chunk = 200,
       .state_pages = 2,
       .prefix_reuse = true,
       .host_pages = host_pages,
       .window = {
           .pages = 14, .recent_pages = 4, .retrieved_pages = 4, .chunk = 64, .host_pages = pages_for(3000) + 4}});
}

/// Runs a turn, and appends its reply.
Finish converse(Simulation& simulation, std::vector<int>& history, int max_tokens) {
  const Request request{.prompt = history, .max_tokens = max_tokens, .ignore_eos = true};
  const RequestId id = simulation.add(request);
  simulation.run_to_the_end();
  std::ranges::copy(expected_outcome(request, simulation.plan.max_context).tokens, std::back_inserter(history));
  return simulation.finishes.at(id);
}

TEST_CASE("a conversation is exact while it fits, and each turn beyond that reads only what is new") {
  Dice dice{std::mt19937(1)};
  Simulation simulation(windowed_plan(), kDrafting);
  std::vector<int> history;
  for (int turn = 0; turn < 8; ++turn) {
    const int known = static_cast<int>(history.size());
    std::ranges::copy(dice.letters(300), std::back_inserter(history));
    const Finish finish = converse(simulation, history, 40);
    CHECK(finish.windowed == (std::ssize(history) > kPoolTokens));
    CHECK(finish.cache.cached_tokens == std::max(0, known - 1));
    if (finish.windowed) CHECK(finish.retrieved_tokens == 4 * kPageTokens);
  }
}

TEST_CASE("a reply may outgrow the pool, and an exact request reuses nothing that came through a window") {
  Simulation simulation(windowed_plan(), kDrafting);
  std::vector<int> history = Dice{std::mt19937(2)}.letters(100);
  CHECK(converse(simulation, history, 2000).windowed);
  history.resize(kPoolTokens - 10);
  const Finish exact = converse(simulation, history, 5);
  CHECK_FALSE(exact.windowed);
  CHECK(exact.cache.cached_tokens < 100);
}

TEST_CASE("a window slides at the same tokens with any drafts") {
  const auto slides = [](const Speculation& speculation) {
    Simulation simulation(windowed_plan(), speculation);
    std::vector<int> history = Dice{std::mt19937(6)}.letters(900);
    converse(simulation, history, 1200);
    std::vector<int> positions;
    bool has_slid = false;
    for (const proto::CommandBody& command : simulation.commands) {
      const auto* round = std::get_if<proto::Round>(&command);
      if (round != nullptr && has_slid) positions.push_back(round->entries[0].position);
      has_slid = std::holds_alternative<proto::Repage>(command);
    }
    return positions;
  };
  const std::vector<int> plain = slides({});
  CHECK(plain.size() > 10);
  CHECK(slides(kDrafting) == plain);
  CHECK(slides({.drafter = proto::DrafterKind::kMtp, .draft_tokens = 3}) == plain);
}

TEST_CASE("a prompt may fill the context") {
  plan::MemoryPlan plan = windowed_plan();
  plan.max_context = 20 * kPageTokens;
  Simulation simulation(plan, {});
  std::vector<int> history = Dice{std::mt19937(4)}.letters(plan.max_context);
  CHECK(converse(simulation, history, 0).windowed);
  for (const proto::CommandBody& command : simulation.commands) {
    const auto* repage = std::get_if<proto::Repage>(&command);
    if (repage != nullptr) CHECK(repage->skipped_pages + repage->pages.size() <= 20);
  }
}

TEST_CASE("a short request passes a long one that waits for the window") {
  plan::MemoryPlan plan = windowed_plan();
  plan.pages = 20;
  Simulation simulation(plan, {});
  Dice dice{std::mt19937(5)};
  for (const int tokens : {2000, 2000, 10}) simulation.add({.prompt = dice.letters(tokens), .max_tokens = 2});
  while (simulation.finishes.empty()) simulation.step();
  CHECK(simulation.finishes.contains(3));
  simulation.run_to_the_end();
}

TEST_CASE("long and short requests mix, with cancellations, faults and the least host memory") {
  for (unsigned seed = 0; seed < 12; ++seed) {
    CAPTURE(seed);
    Dice dice{std::mt19937(seed)};
    Simulation simulation(windowed_plan(seed % 2 == 0 ? pages_for(3000) + 4 : 120), kDrafting);
    const std::array stems{dice.letters(2900), dice.letters(2900)};
    for (int turn = 0; turn < 900; ++turn) {
      if (simulation.clients.size() < 4 && dice.one_in(20)) {
        Request request{.prompt = stems[dice.from(0, 1)], .max_tokens = dice.from(0, 200), .ignore_eos = true};
        request.prompt.resize(dice.one_in(3) ? dice.from(1, 100) : dice.from(800, 2900));
        request.score_prompt = dice.one_in(8);
        simulation.add(request);
      }
      if (dice.one_in(400)) simulation.crash();
      simulation.step([&] {
        if (!simulation.clients.empty() && dice.one_in(100)) simulation.cancel(simulation.clients.begin()->first);
      });
    }
    simulation.run_to_the_end();
    CHECK(simulation.count<proto::Repage>() > 0);
  }
}

TEST_CASE("the page with the question's rare words is retrieved, with its neighbours") {
  std::vector<int> tokens = Dice{std::mt19937(3)}.letters(50 * kPageTokens);
  const std::array name{100, 101};
  std::ranges::copy(name, tokens.begin() + 17 * kPageTokens + 5);
  std::ranges::copy(name, tokens.end() - 10);
  const std::array earlier_answer{110, 111, 112, 113, 114};
  std::ranges::copy(earlier_answer, tokens.begin() + 8 * kPageTokens + 5);
  std::ranges::copy(earlier_answer, tokens.end() - 30);
  const std::vector<float> by_wording = rate_by_wording(tokens, 50 * kPageTokens - 20, 1, 40);
  std::vector<float> by_keys(40);
  by_keys[30] = 1;
  by_keys[16] = 0.5;
  CHECK(choose_pages(by_wording, by_keys, 3) == std::vector{15, 16, 17});
  CHECK(std::ranges::count(choose_pages(by_wording, by_keys, 12), 30) == 1);
}

TEST_CASE("a system prompt that leaves no room for a window is refused, unless the request fits the pool") {
  const auto prompt_with = [](std::string_view role, int first_tokens, int tokens) {
    std::vector<int> prompt{kToyMessageStart};
    for (const char letter : role) prompt.push_back(letter - 'a');
    prompt.push_back(kToyStopToken);
    prompt.resize(tokens);
    prompt[first_tokens] = kToyMessageStart;
    return Request{.prompt = prompt};
  };
  Vocabulary vocabulary = toy_vocabulary();
  vocabulary.token_bytes[kToyStopToken] = "\n";
  CHECK_THROWS_WITH_AS(validate(prompt_with("system", 700, 2000), vocabulary, windowed_plan()),
                       doctest::Contains("larger --kv-capacity"), Refusal);
  CHECK_NOTHROW(validate(prompt_with("system", 700, 900), vocabulary, windowed_plan()));
  CHECK_NOTHROW(validate(prompt_with("system", 600, 2000), vocabulary, windowed_plan()));
  CHECK_NOTHROW(validate(prompt_with("user", 700, 2000), vocabulary, windowed_plan()));
}

}  // namespace
}  // namespace tandem::engine
