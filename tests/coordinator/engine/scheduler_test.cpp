#include "coordinator/engine/schedule/scheduler.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <functional>
#include <random>
#include <utility>

#include "common/limits.hpp"
#include "tests/coordinator/engine/simulation.hpp"

namespace tandem::engine {
namespace {

Request random_request(Dice& dice, int max_context) {
  Request request;
  request.prompt.resize(dice.from(1, dice.one_in(6) ? max_context : std::min(max_context, 70)));
  for (int& token : request.prompt) token = dice.from(0, kToyStopToken - 1);
  request.sampling.seed = dice.one_in(20) ? kPoisonedSeed : dice.from(0, 99);
  if (dice.one_in(2)) request.max_tokens = dice.one_in(5) ? dice.from(0, 2) : dice.from(0, max_context);
  if (std::ssize(request.prompt) == max_context) request.max_tokens = 0;
  request.ignore_eos = dice.one_in(2);
  request.score_prompt = dice.one_in(5);
  const std::string text = expected_outcome(request, max_context).text;
  if (text.size() > 3 && dice.one_in(3)) request.stop = {text.substr(dice.from(0, std::ssize(text) - 3), 3)};
  return request;
}

Request endless(int prompt_tokens) { return {.prompt = std::vector<int>(prompt_tokens, 1), .ignore_eos = true}; }

TEST_CASE("under any load, each request gets what it would get alone, and no page leaks") {
  int swaps = 0;
  int cancelled_swaps = 0;
  int failures = 0;
  std::map<FinishReason, int> endings_after_drafts;
  for (unsigned seed = 0; seed < 150; ++seed) {
    CAPTURE(seed);
    Dice dice{std::mt19937(seed)};
    const int max_context = dice.from(30, 500);
    Speculation speculation{.lookup = !dice.one_in(3)};
    if (!dice.one_in(4)) speculation.drafter = proto::DrafterKind::kMtp;
    if (dice.one_in(2)) speculation.draft_tokens = dice.from(1, kMaxDrafts);
    Simulation run(with_swaps({.max_context = max_context,
                               .pages = ceil_div(max_context, kPageTokens) + dice.from(0, 16),
                               .slots = dice.one_in(2) ? kMaxSlots : dice.from(1, kMaxSlots),
                               .prefill_chunk = dice.one_in(2) ? 64 : dice.from(1, 200)}),
                   speculation);
    const auto disturb = [&] {
      if (run.clients.size() < 12 && dice.one_in(8)) run.add(random_request(dice, max_context));
      if (dice.one_in(30)) run.cancel(run.last_id - dice.from(0, 11));
      for (const RequestProgress& each : run.scheduler.progress()) {
        if (each.phase != RequestProgress::Phase::kSwapped || !dice.one_in(100)) continue;
        run.cancel(each.id);
        ++cancelled_swaps;
      }
    };

    // However many come after it, the oldest request ends within a number of steps that only the context bounds.
    RequestId oldest = 0;
    for (int step = 0, since = 0; step < 1000; ++step) {
      disturb();
      if (!run.step(disturb)) REQUIRE(run.clients.empty());
      const RequestId now = run.clients.empty() ? 0 : run.clients.begin()->first;
      if (std::exchange(oldest, now) != now || now == 0) since = step;
      REQUIRE(step - since < 200 + max_context * (2 + 24 / run.plan.prefill_chunk));
    }
    run.run_to_the_end();

    swaps += run.swaps;
    failures += run.failures;
    for (const auto& [id, finish] : run.finishes) endings_after_drafts[finish.reason] += finish.accepted_drafts > 0;
  }
  CHECK(swaps > 100);
  CHECK(cancelled_swaps > 10);
  CHECK(failures > 10);
  CHECK(endings_after_drafts.size() == 3);
  for (const auto& [reason, requests] : endings_after_drafts) CHECK(requests > 20);
}

TEST_CASE("admission goes by the pages in use, not by the token limit") {
  Simulation run(with_swaps({.max_context = 1024, .pages = 16, .slots = 8, .prefill_chunk = 64}), {});
  for (int i = 0; i < 9; ++i) run.add(endless(10));
  for (int i = 0; i < 8; ++i) run.step();
  CHECK(run.scheduler.running() == 8);
  run.run_to_the_end();
  CHECK(run.swaps > 0);
  CHECK(run.chunks().size() == 9);
}

TEST_CASE("a request that host memory cannot set aside fails as overloaded, and the older one finishes") {
  Simulation run({.max_context = 1024, .pages = 16, .slots = 2, .prefill_chunk = 64, .state_pages = 1, .swap_pages = 5},
                 {});
  run.may_overload = true;
  const RequestId older = run.add(endless(10));
  run.add(endless(10));
  run.run_to_the_end();
  CHECK(run.finishes.contains(older));
  CHECK(run.failures == 1);
}

TEST_CASE("a long prompt leaves streams a quarter of the time, and lets a short prompt pass") {
  Simulation run({.max_context = 2048, .pages = 128, .slots = 3, .prefill_chunk = 64}, {});
  run.add(endless(1));
  while (run.count<proto::Round>() < 500) run.step();
  run.add(endless(30 * 64));
  const RequestId quick = run.add({.prompt = {1}, .max_tokens = 1});
  run.commands.clear();
  while (run.chunks().size() < 11) run.step();
  CHECK(run.count<proto::Round>() == 100);  // Of 1 ms each, beside ten chunks of 30 ms.
  CHECK(run.finishes.contains(quick));
}

TEST_CASE("on a slow card a chunk pauses for streams, within the same cuts, and never without a stream") {
  const auto read_prompt = [](bool beside_stream) {
    Simulation run({.max_context = 4096, .pages = 128, .slots = 2, .prefill_chunk = 512}, {});
    if (beside_stream) run.add(endless(1));
    for (int i = 0; i < 5; ++i) run.step();
    run.commands.clear();
    run.layer_ms = 45;
    const RequestId id = run.add({.prompt = std::vector<int>(1500, 2), .max_tokens = 1});
    while (!run.finishes.contains(id)) run.step();
    std::vector<int> cuts;
    for (const proto::Prefill& chunk : run.chunks()) cuts.push_back(chunk.position);
    CHECK(cuts == std::vector{0, 512, 1024});
    return run.commands;
  };
  const auto is_chunk = [](const proto::CommandBody& each) { return std::holds_alternative<proto::Prefill>(each); };
  CHECK(std::ranges::count_if(read_prompt(false), is_chunk) == 3);

  const std::vector<proto::CommandBody> commands = read_prompt(true);
  CHECK(std::ranges::count_if(commands, is_chunk) == 3 * kToyLayers - 1);  // Only the first part has two layers.
  const auto are_chunks = [&](const auto& one, const auto& next) { return is_chunk(one) && is_chunk(next); };
  CHECK(std::ranges::adjacent_find(commands, are_chunks) == commands.end());
}

TEST_CASE("a finish reports drafts and times") {
  Simulation run({.max_context = 256, .pages = 4, .slots = 1, .prefill_chunk = 64},
                 {.drafter = proto::DrafterKind::kMtp, .draft_tokens = 3});
  const RequestId id = run.add(endless(100));
  run.run_to_the_end();
  const Finish& finish = run.finishes.at(id);
  const int rounds = run.count<proto::Round>();
  CHECK(finish.prompt_tokens == 100);
  CHECK(finish.completion_tokens == 1 + rounds + finish.accepted_drafts);
  CHECK(finish.drafted_tokens > finish.accepted_drafts);
  CHECK(finish.drafted_tokens <= 3 * rounds);
  CHECK(finish.prompt_ms == 1 + 2 * 30);
  CHECK(finish.completion_ms == rounds);
}

TEST_CASE("lookups alone save rounds, with up to 15 drafts") {
  Simulation run({.max_context = 1024, .pages = 16, .slots = 1, .prefill_chunk = 64}, {.lookup = true});
  run.add(endless(24));
  run.run_to_the_end();
  CHECK(run.count<proto::Round>() < 850);
  CHECK(std::ranges::any_of(run.commands, [](const proto::CommandBody& command) {
    const auto* round = std::get_if<proto::Round>(&command);
    return round != nullptr && round->entries[0].drafts.size() == 15;
  }));
}

TEST_CASE("a result of the wrong shape is a fault") {
  Simulation run({.max_context = 64, .pages = 1, .slots = 1, .prefill_chunk = 64}, {});
  run.add(endless(1));
  run.step();
  run.scheduler.start_step();
  CHECK_THROWS_AS(run.scheduler.finish_step({.sequences = {{}}}, 1), Error);
}

TEST_CASE("a page is free once its last holder lets go") {
  PageAllocator pages(1);
  const int page = pages.allocate();
  CHECK_THROWS(pages.allocate());
  pages.retain(page);
  pages.release(page);
  CHECK(pages.available() == 0);
  pages.release(page);
  CHECK(pages.available() == 1);
  CHECK_THROWS(pages.release(page));
}

}  // namespace
}  // namespace tandem::engine
