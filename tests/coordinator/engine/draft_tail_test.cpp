#include "coordinator/engine/draft/draft_tail.hpp"

#include <map>
#include <set>

#include "tests/coordinator/engine/simulation.hpp"

namespace tandem::engine {
namespace {

/// The tail as a worker holds it.
struct HeldTail {
  void apply(const proto::TailUpdate& update) {
    if (update.empties) by_place.clear();
    for (const auto& [place, token] : update.tokens) by_place[place] = token;
  }

  [[nodiscard]] std::multiset<int> tokens() const {
    std::multiset<int> all;
    for (const auto& [place, token] : by_place) all.insert(token);
    return all;
  }

  std::map<int, int> by_place;
};

TEST_CASE("the tail holds the latest tokens that the head lacks, and sends only its changes") {
  const std::vector<bool> in_head = mark_tokens(std::vector{1, 2, 5});
  DraftTail tail(in_head, 3);
  HeldTail held{{{2, 99}}};
  tail.add(std::vector{1, 3, 5, 40, 3});
  held.apply(tail.take_update());
  CHECK(held.tokens() == std::multiset{3, 40});

  tail.add(std::vector{2, 3});
  const proto::TailUpdate nothing = tail.take_update();
  CHECK((!nothing.empties && nothing.tokens.empty()));

  tail.add(std::vector{7, 8, 3, 9});
  held.apply(tail.take_update());
  CHECK(held.tokens() == std::multiset{3, 8, 9});
  CHECK((tail.can_draft(9) && tail.can_draft(5) && !tail.can_draft(7)));
}

TEST_CASE("the workers' tail has the running conversations' tokens, after a cache hit and after a fault too") {
  Speculation speculation = kDrafting;
  speculation.draft_vocabulary = {0, 1, 2, 3};
  Simulation simulation(
      with_swaps({.max_context = 1024, .pages = 40, .slots = 2, .prefill_chunk = 256, .prefix_reuse = true}),
      speculation);
  HeldTail held;
  const auto run_to_a_round = [&](std::size_t sequences) {
    for (;;) {
      REQUIRE(simulation.step());
      const auto* round = std::get_if<proto::Round>(&simulation.commands.back());
      if (round != nullptr) held.apply(round->tail);
      if (round != nullptr && round->entries.size() == sequences) return;
    }
  };
  const auto start = [&](int first_token, int other_token) {
    Request request{.prompt = std::vector(600, other_token)};
    request.prompt[0] = first_token;
    request.ignore_eos = true;
    return simulation.add(request);
  };

  const RequestId first = start(20, 1);
  run_to_a_round(1);
  const RequestId second = start(21, 2);
  run_to_a_round(2);
  CHECK((held.tokens().count(20) == 1 && held.tokens().count(21) == 1));

  simulation.cancel(first);
  simulation.cancel(second);
  start(20, 1);
  run_to_a_round(1);
  CHECK(simulation.chunks().back().position > 0);
  CHECK((held.tokens().count(20) == 1 && !held.tokens().contains(21)));

  simulation.crash();
  held = {};
  run_to_a_round(1);
  CHECK(held.tokens().count(20) == 1);
}

}  // namespace
}  // namespace tandem::engine
