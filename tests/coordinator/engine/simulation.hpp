#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <functional>
#include <random>

#include "coordinator/engine/schedule/scheduler.hpp"
#include "tests/coordinator/engine/scripted_worker.hpp"

namespace tandem::engine {

inline const Speculation kDrafting{.drafter = proto::DrafterKind::kMtp, .lookup = true};

struct Outcome {
  std::vector<int> scored;
  std::vector<int> tokens;
  std::string text;
  std::optional<FinishReason> reason;  ///< Unset for a failure.

  bool operator==(const Outcome&) const = default;
};

/// Forbids every third token, starting from another one at each place.
class ToyConstraint final : public Constraint {
 public:
  static bool allows(int token, std::size_t place) { return (token + place) % 3 != 0; }

  bool accept(int token) override {
    if (!allows(token, place_)) return false;
    ++place_;
    return true;
  }

  void fill_mask(std::span<std::uint32_t> words, const std::stop_token& /*cancelled*/) override {
    words[0] = 0;
    for (int token = 0; token < kToyTokens; ++token) words[0] |= (allows(token, place_) ? 1U : 0U) << token;
  }

 private:
  std::size_t place_ = 0;
};

/// The request run alone, a token at a time.
inline Outcome expected_outcome(const Request& request, int max_context) {
  Outcome outcome;
  if (request.score_prompt) outcome.scored.assign(request.prompt.begin() + 1, request.prompt.end());
  std::vector<int> all = request.prompt;
  while (std::ssize(all) < max_context && std::ssize(outcome.tokens) != request.max_tokens) {
    const int token = toy_constrained_token(toy_next_token(all, request.sampling.seed), [&](int id) {
      return !request.constraint || ToyConstraint::allows(id, outcome.tokens.size());
    });
    if (token < 0) return outcome;
    all.push_back(token);
    outcome.tokens.push_back(token);
    outcome.text += toy_vocabulary().token_bytes[token];
    if (token == kToyStopToken && !request.ignore_eos) outcome.reason = FinishReason::kStopToken;
    if (!request.stop.empty() && outcome.text.ends_with(request.stop[0])) {
      outcome.text.resize(outcome.text.size() - request.stop[0].size());
      outcome.reason = FinishReason::kStopString;
    }
    if (outcome.reason) return outcome;
  }
  outcome.reason = FinishReason::kLength;
  return outcome;
}

/// The plan, with host memory for as many swaps as there can be.
inline plan::MemoryPlan with_swaps(plan::MemoryPlan plan) {
  plan.state_pages = std::max(plan.state_pages, 1);
  plan.swap_pages = plan.slots * (std::min(plan.pages, pages_for(plan.max_context)) + plan.state_pages);
  return plan;
}

/// A scheduler and a scripted worker. Every request that ends is compared with its expected outcome.
struct Simulation {
  struct Client {
    Request request;
    Outcome outcome;
  };

  Simulation(const plan::MemoryPlan& memory, const Speculation& speculation, CheckpointId first_checkpoint = 1)
      : plan(memory), scheduler(plan, speculation, toy_vocabulary(), first_checkpoint), worker(plan) {}

  RequestId add(const Request& request) {
    clients[++last_id] = {request};
    scheduler.add(last_id, request);
    return last_id;
  }

  void cancel(RequestId id) {
    scheduler.cancel(id);
    clients.erase(id);
  }

  /// `meanwhile` runs while the step is under way. A chunk takes `layer_ms` a layer, and other steps 1 ms.
  bool step(const std::function<void()>& meanwhile = [] {}) {
    const std::optional<proto::CommandBody> command = scheduler.start_step();
    if (!command) return advance_masks();
    advance_masks();
    commands.push_back(*command);
    swaps += scheduler.take_counts().swaps;
    meanwhile();
    double milliseconds = 1;
    if (const auto* chunk = std::get_if<proto::Prefill>(&*command)) {
      milliseconds = layer_ms * std::min(chunk->most_layers > 0 ? chunk->most_layers : kToyLayers,
                                         kToyLayers - chunk->first_layer);
    }
    for (const auto& [id, event] : scheduler.finish_step(worker.run(*command), milliseconds)) deliver(id, event);
    return true;
  }

  /// A mask takes up to three steps. Returns whether any was due.
  bool advance_masks() {
    for (MaskOrder& order : scheduler.take_mask_orders())
      masks.emplace(mask_clock + mask_orders++ % 4, std::move(order));
    const bool any = !masks.empty();
    for (; !masks.empty() && masks.begin()->first <= mask_clock; masks.erase(masks.begin())) {
      scheduler.add_mask(make_mask(masks.begin()->second, kToyTokens, {}));
    }
    ++mask_clock;
    return any;
  }

  /// The workers fail during the next step, and new ones start with the same disk. Returns the culprit, or 0.
  RequestId crash() {
    scheduler.start_step();
    const std::optional<Delivery> culprit = scheduler.recover("rank 1 died");
    ScriptedWorker fresh(plan);
    fresh.disk = worker.disk;
    worker = fresh;
    std::vector<proto::DiskEntry> entries;
    for (const auto& [name, file] : worker.disk) entries.push_back(file.entry);
    scheduler.cache().adopt({entries});
    if (culprit) clients.erase(culprit->id);
    return culprit ? culprit->id : 0;
  }

  void deliver(RequestId id, const Event& event) {
    Outcome& outcome = clients.at(id).outcome;
    if (const auto* scores = std::get_if<PromptScores>(&event)) {
      for (const Sample& sample : scores->tokens) outcome.scored.push_back(sample.token);
    } else if (const auto* output = std::get_if<Output>(&event)) {
      for (const Sample& sample : output->tokens) outcome.tokens.push_back(sample.token);
      outcome.text += output->text;
    } else if (const auto* failure = std::get_if<Failure>(&event); failure != nullptr && failure->overloaded) {
      REQUIRE(may_overload);
      ++failures;
      clients.erase(id);
    } else {
      Outcome expected = expected_outcome(clients.at(id).request, plan.max_context);
      if (const auto* finish = std::get_if<Finish>(&event)) {
        outcome.reason = finish->reason;
        finishes[id] = *finish;
        REQUIRE(finish->completion_tokens == std::ssize(outcome.tokens));
      } else {
        ++failures;
        expected.text.resize(outcome.text.size());  // A failure does not release held-back text.
      }
      REQUIRE(outcome == expected);
      clients.erase(id);
    }
  }

  void run_to_the_end() {
    for (int steps = 0; step(); ++steps) REQUIRE(steps < 100000);
    REQUIRE(clients.empty());
    REQUIRE(scheduler.free_pages() == plan.pages);
    REQUIRE(scheduler.cache().balances());
    REQUIRE(scheduler.cache().cached_pages(Tier::kHost) <= plan.host_pages);
  }

  template <typename Command>
  [[nodiscard]] int count() const {
    return std::ranges::count_if(commands, [](const auto& each) { return std::holds_alternative<Command>(each); });
  }

  /// Each once, however often it paused.
  [[nodiscard]] std::vector<proto::Prefill> chunks() const {
    std::vector<proto::Prefill> started;
    for (const proto::CommandBody& command : commands) {
      const auto* chunk = std::get_if<proto::Prefill>(&command);
      if (chunk != nullptr && chunk->first_layer == 0) started.push_back(*chunk);
    }
    return started;
  }

  plan::MemoryPlan plan;
  Scheduler scheduler;
  ScriptedWorker worker;
  bool may_overload = false;
  double layer_ms = 3.75;
  RequestId last_id = 0;
  std::map<RequestId, Client> clients;
  std::map<RequestId, Finish> finishes;
  int failures = 0;
  int swaps = 0;
  std::vector<proto::CommandBody> commands;
  std::multimap<int, MaskOrder> masks;  ///< By the `mask_clock` at which they are finished.
  int mask_clock = 0;
  int mask_orders = 0;
};

struct Dice {
  int from(int least, int most) { return least + static_cast<int>(engine() % (most - least + 1)); }
  bool one_in(int cases) { return from(1, cases) == 1; }
  /// No stop token and no message start.
  std::vector<int> letters(int count) {
    std::vector<int> tokens(count);
    for (int& token : tokens) token = from(0, kToyMessageStart - 1);
    return tokens;
  }

  std::mt19937 engine;
};

}  // namespace tandem::engine
