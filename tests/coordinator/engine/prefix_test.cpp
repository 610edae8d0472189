#include <doctest/doctest.h>

#include <memory>

#include "coordinator/engine/cache/cuts.hpp"
#include "tests/coordinator/engine/simulation.hpp"

namespace tandem::engine {
namespace {

using Tokens = std::vector<int>;

Tokens operator+(Tokens head, const Tokens& tail) {
  head.insert(head.end(), tail.begin(), tail.end());
  return head;
}

Tokens first(const Tokens& tokens, int count) { return {tokens.begin(), tokens.begin() + count}; }

Tokens message(int length, unsigned seed) {
  Dice dice{std::mt19937(seed)};
  Tokens tokens{kToyMessageStart};
  while (std::ssize(tokens) < length) tokens.push_back(dice.from(0, kToyMessageStart - 1));
  return tokens;
}

const Tokens kOpener = message(5, 0);

Request request_for(const Tokens& prompt, int reply_tokens = 30) {
  return {.prompt = prompt, .max_tokens = reply_tokens, .ignore_eos = true};
}

Tokens with_reply(const Request& request, int max_context) {
  return request.prompt + expected_outcome(request, max_context).tokens;
}

plan::MemoryPlan plan_of(int pages, int host_pages = 0, int disk_pages = 0) {
  return with_swaps({.max_context = pages * kPageTokens,
                     .pages = pages,
                     .slots = 4,
                     .prefill_chunk = 512,
                     .state_pages = 3,
                     .prefix_reuse = true,
                     .host_pages = host_pages,
                     .disk_pages = disk_pages});
}

/// Runs one request to its end.
CacheUse ask(Simulation& run, const Tokens& prompt) {
  const RequestId id = run.add(request_for(prompt));
  run.run_to_the_end();
  return run.finishes.at(id).cache;
}

/// A new server on the files of an old one.
std::unique_ptr<Simulation> restart(const Simulation& old, const Speculation& speculation, CheckpointId first_id) {
  auto run = std::make_unique<Simulation>(old.plan, speculation, first_id);
  run->worker.disk = old.worker.disk;
  std::vector<proto::DiskEntry> entries;
  for (const auto& [name, file] : old.worker.disk) entries.push_back(file.entry);
  run->scheduler.cache().adopt({entries, entries});
  return run;
}

/// Requests that continue, edit and repeat earlier ones, many at a time, with cancellations and a failing disk.
struct Branching {
  Request next_request(int max_context) {
    Tokens prompt = dice.one_in(8) ? Tokens{} : histories[dice.from(0, std::ssize(histories) - 1)];
    if (dice.one_in(3)) prompt.resize(dice.from(0, std::ssize(prompt)));
    if (prompt.empty() || !dice.one_in(6)) prompt = prompt + message(dice.from(1, 400), dice.engine()) + kOpener;
    if (std::ssize(prompt) >= max_context) prompt.resize(dice.from(1, max_context - 1));
    Request request = request_for(prompt, dice.one_in(10) ? 0 : dice.from(1, dice.one_in(4) ? 500 : 60));
    request.sampling.seed = dice.one_in(30) ? kPoisonedSeed : 0;
    histories.push_back(dice.one_in(3) ? prompt : with_reply(request, max_context));
    if (histories.size() > 12) histories.erase(histories.begin());
    return request;
  }

  void disturb(Simulation& run) {
    if (run.clients.size() < 6 && dice.one_in(12)) run.add(next_request(run.plan.max_context));
    if (dice.one_in(60)) run.cancel(run.last_id - dice.from(0, 3));
    if (dice.one_in(50)) run.worker.disk_is_full = dice.one_in(5);
    run.worker.transfer_steps = dice.from(0, 6);
    auto& disk = run.worker.disk;
    if (!disk.empty() && dice.one_in(200))
      std::next(disk.begin(), dice.from(0, std::ssize(disk) - 1))->second.damaged = true;
  }

  Dice dice;
  std::vector<Tokens> histories{{}};
};

TEST_CASE("branching conversations get what a cold run gets, through every tier, and the pages balance") {
  std::map<std::pair<Tier, Tier>, int> moves;
  int resumes = 0;
  int swaps = 0;
  for (unsigned seed = 0; seed < 30; ++seed) {
    CAPTURE(seed);
    Branching load{{std::mt19937(seed)}};
    Dice& dice = load.dice;
    plan::MemoryPlan plan =
        plan_of(dice.from(8, 40), dice.one_in(4) ? 0 : dice.from(1, 60), dice.one_in(4) ? 0 : dice.from(1, 150));
    plan.max_context = std::min(plan.max_context, 1500);
    plan.prefill_chunk = dice.from(20, 300);
    const Speculation speculation{
        .drafter = proto::DrafterKind::kMtp, .draft_tokens = dice.from(1, 7), .lookup = dice.one_in(2)};
    auto run = std::make_unique<Simulation>(plan, speculation);
    for (int life = 1; life <= 3; ++life) {
      for (int step = 0; step < 600; ++step) {
        load.disturb(*run);
        if (run->step([&] { load.disturb(*run); })) continue;
        REQUIRE(run->clients.empty());
        REQUIRE(run->scheduler.cache().balances());
      }
      if (life != 2) {  // The second is killed.
        run->scheduler.cache().save_everything();
        run->run_to_the_end();
        int on_disk = 0;
        for (const auto& [name, file] : run->worker.disk) on_disk += std::max<int>(1, std::ssize(file.pages));
        REQUIRE(on_disk == run->scheduler.cache().cached_pages(Tier::kDisk));
      }
      resumes += run->count<proto::Restore>();
      swaps += run->swaps;
      for (const proto::CommandBody& command : run->commands) {
        if (!std::holds_alternative<proto::Copy>(command)) continue;
        for (const proto::Move& move : std::get<proto::Copy>(command).moves) ++moves[{move.from, move.to}];
      }
      run = restart(*run, speculation, life * 100000);
    }
  }
  CHECK(resumes > 300);
  CHECK(swaps > 3);
  CHECK(moves[{Tier::kHost, Tier::kGpu}] > 30);
  CHECK(moves[{Tier::kDisk, Tier::kGpu}] > 30);
}

TEST_CASE("each turn of a tool loop reads only what is new, and so does the turn that drops its reasoning") {
  Simulation run(plan_of(200), {});
  const Tokens task = message(300, 1) + message(200, 2);
  Tokens history = task;
  for (int turn = 0; turn < 12; ++turn) {
    const int known = turn == 0 ? 0 : std::ssize(history) - 1;
    history = history + (turn == 0 ? Tokens{} : message(150, 10 + turn)) + kOpener;
    CHECK(ask(run, history).cached_tokens == known);
    history = with_reply(request_for(history), run.plan.max_context);
  }
  CHECK(ask(run, task + message(900, 3) + kOpener).cached_tokens == std::ssize(task));
}

TEST_CASE("a repeated request resumes at the cold run's last cut and adds none") {
  Simulation run(plan_of(100), {});
  const Tokens prompt = message(300, 1) + message(1000, 2) + kOpener;
  ask(run, prompt);
  run.commands.clear();
  CHECK(ask(run, prompt).cached_tokens == 1300);
  CHECK(run.count<proto::Prefill>() == 1);
  CHECK(run.count<proto::Snapshot>() == 0);
}

TEST_CASE("siblings that arrive together read their system prompt once, and a stranger does not wait for them") {
  Simulation run(plan_of(200), {});
  for (int i = 0; i < 3; ++i) run.add(request_for(message(2000, 1) + message(100, 2 + i) + kOpener));
  const RequestId stranger = run.add(request_for(message(20, 9), 1));
  while (!run.finishes.contains(stranger)) run.step();
  CHECK(run.count<proto::Restore>() == 0);
  run.run_to_the_end();
  CHECK(run.finishes.at(2).cache.cached_tokens == 2000);
  CHECK(run.finishes.at(3).cache.cached_tokens == 2000);
}

TEST_CASE("a swapped sequence reads nothing again and returns to the pages that it shared, even with no host tier") {
  Simulation run(plan_of(24), {});
  const Tokens system = message(10 * kPageTokens, 1);
  run.add(request_for(system + message(10, 2) + kOpener, 800));
  run.add(request_for(system + message(10, 3) + kOpener, 330));
  const RequestId last = run.add(request_for(system + message(10, 4) + kOpener, 700));
  run.run_to_the_end();
  REQUIRE(run.swaps > 0);
  CHECK(run.finishes.at(last).cache.cached_tokens == std::ssize(system));

  int read = 0;
  for (const proto::Prefill& chunk : run.chunks()) read += std::ssize(chunk.tokens);
  std::vector<Tokens> shared_pages;
  for (const proto::CommandBody& command : run.commands) {
    if (const auto* restore = std::get_if<proto::Restore>(&command)) shared_pages.push_back(first(restore->pages, 10));
  }
  CHECK(read == std::ssize(system) + 3 * 15);
  CHECK(shared_pages.at(2) == shared_pages.at(0));  // The first two are the siblings' starts.
}

TEST_CASE("a prompt is cut alike with and without a similar one being read beside it") {
  const Tokens shared = message(300, 1);
  const auto cuts = [&](bool beside_other) {
    Simulation run(plan_of(200), {});
    if (beside_other) run.add(request_for(shared + Tokens(3000, 1) + kOpener));
    run.step();
    run.add(request_for(shared + Tokens(700, 2) + kOpener));
    run.run_to_the_end();
    Tokens positions;
    for (const proto::Prefill& chunk : run.chunks()) {
      if (chunk.slot == (beside_other ? 1 : 0)) positions.push_back(chunk.position);
    }
    return positions;
  };
  CHECK(cuts(true) == cuts(false));
}

TEST_CASE("a branch that was seen once gets a checkpoint, and a miss says where it was") {
  Simulation run(plan_of(200), {});
  const Tokens shared = message(20, 1) + message(980, 2);
  ask(run, shared + Tokens(500, 1) + kOpener);
  const CacheUse miss = ask(run, shared + Tokens(500, 2) + kOpener);
  CHECK(miss.cached_tokens == 0);
  CHECK(miss.shared_tokens == 1000);
  CHECK(miss.message == 2);
  CHECK(ask(run, shared + Tokens(500, 3) + kOpener).cached_tokens == 1000);
}

TEST_CASE("a cancelled prefill keeps what it has read") {
  Simulation run(plan_of(100), {});
  const Tokens prompt = message(3000, 1);
  const RequestId id = run.add(request_for(prompt));
  while (run.count<proto::Prefill>() < 2) run.step();
  run.step([&] { run.cancel(id); });
  CHECK(ask(run, prompt).cached_tokens == 3 * 512);
}

TEST_CASE("no number of short requests pushes out a long conversation, but long ones do in the end") {
  Simulation run(plan_of(100), {});
  const Tokens prompt = message(4000, 1) + kOpener;
  ask(run, prompt);
  for (int i = 0; i < 200; ++i) ask(run, message(400, 100 + i) + kOpener);
  CHECK(ask(run, prompt).cached_tokens == 4000);
  for (int i = 0; i < 6; ++i) ask(run, message(2100, 1000 + i) + kOpener);
  CHECK(ask(run, prompt).cached_tokens == 0);
}

TEST_CASE("a request that fails leaves nothing in the cache") {
  Simulation run(plan_of(100), {});
  Request request = request_for(message(1000, 1));
  request.sampling.seed = kPoisonedSeed;
  run.add(request);
  run.run_to_the_end();
  CHECK(run.count<proto::Snapshot>() == 1);
  CHECK(run.scheduler.cache().cached_pages(Tier::kGpu) == 0);
}

TEST_CASE("the disk's entries count only if every rank has them") {
  Simulation old(plan_of(100, 0, 100), {});
  const Tokens prompt = message(1000, 1) + kOpener;
  ask(old, prompt);
  CHECK(ask(*restart(old, {}, 1000), prompt).cached_tokens == 1000);

  Simulation run(old.plan, {}, 1000);
  run.worker.disk = old.worker.disk;
  run.scheduler.cache().adopt({{old.worker.disk.at({1, false}).entry, old.worker.disk.at({1, true}).entry},
                               {old.worker.disk.at({1, false}).entry}});
  run.run_to_the_end();
  CHECK(run.worker.disk.empty());
}

TEST_CASE("a long prompt is cut after its system message, before its last one and before the opener") {
  const CutSettings settings{.chunk = 4096, .message_start = kToyMessageStart};
  const Tokens prompt = message(3000, 1) + message(20000, 2) + message(500, 3) + kOpener;
  CHECK(plan_checkpoints(prompt, 0, 0, settings) == Tokens{3000, 11192, 19384, 23000, 23500});
  CHECK(plan_checkpoints(prompt, 11192, 23504, settings) == Tokens{19384, 23000, 23500});
  CHECK(plan_checkpoints(first(prompt, 128), 0, 0, settings).empty());
  CHECK(plan_checkpoints(first(prompt, 129), 0, 0, settings) == Tokens{125});
}

TEST_CASE("a call that comes back changed resumes just before it, whatever was drafted") {
  int tried = 0;
  for (unsigned seed = 0; seed < 4; ++seed) {
    Request request = request_for(message(60, seed), 100);
    const Tokens whole = with_reply(request, 1024);
    for (request.call_start = 0; request.call_start < kToyMessageStart; ++request.call_start) {
      const int call = static_cast<int>(std::find(whole.begin() + 60, whole.end(), request.call_start) - whole.begin());
      if (call < kCutTokens || call > 140) continue;
      for (const Speculation& speculation : {Speculation{}, kDrafting}) {
        Simulation run(plan_of(16), speculation);
        run.add(request);
        run.run_to_the_end();
        CHECK(ask(run, first(whole, call + 1) + kOpener).cached_tokens == call);
        ++tried;
      }
    }
  }
  CHECK(tried > 0);
}

TEST_CASE("the radix tree finds what a search of every sequence finds") {
  Dice dice{std::mt19937(1)};
  const auto random_tokens = [&] {
    Tokens tokens(dice.from(1, 10));
    for (int& token : tokens) token = dice.from(0, 1);
    return tokens;
  };
  RadixTree tree;
  std::map<CheckpointId, std::pair<Tokens, RadixTree::Node*>> held;
  for (CheckpointId id = 1; id < 2000; ++id) {
    const Tokens added = random_tokens();
    held[id] = {added, tree.insert(nullptr, added, id)};
    if (held.size() > 20) {
      const auto gone = std::next(held.begin(), dice.from(0, 20));
      RadixTree::erase(gone->second.second, gone->first);
      held.erase(gone);
    }
    const Tokens query = random_tokens();
    RadixTree::Match expected;
    for (const auto& [each, entry] : held) {
      const int shared = common_length(entry.first, query);
      expected.shared = std::max(expected.shared, shared);
      if (shared == std::ssize(entry.first)) expected.ids.push_back(each);
    }
    const RadixTree::Match found = tree.match(query);
    REQUIRE(found.shared == expected.shared);
    REQUIRE(std::ranges::is_permutation(found.ids, expected.ids));
  }
}

}  // namespace
}  // namespace tandem::engine
