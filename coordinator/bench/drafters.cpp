#include "coordinator/bench/drafters.hpp"

#include <spdlog/spdlog.h>

#include <array>
#include <chrono>
#include <future>
#include <memory>
#include <utility>

#include "coordinator/engine/engine.hpp"

namespace tandem::bench {
namespace {

struct TextKind {
  const char* name;
  bool thinks;
  std::array<const char*, 2> tasks;
};

constexpr std::array<TextKind, 3> kTextKinds{{
    {"code",
     false,
     {"Write a Python module that parses and evaluates arithmetic expressions. Reply with code only.",
      "Write a thread-safe LRU cache in C++, with tests. Reply with code only."}},
    {"prose", false, {"Tell a long story about a lighthouse keeper.", "Explain at length why empires decline."}},
    {"thinking",
     true,
     {"How many integers from 1 to 10,000 have a digit sum of 17 and are divisible by 7?",
      "A web service deadlocks about once a week, and only under load. Work out how to find the cause."}},
}};

/// Of some replies, from the first token of each to its last.
struct Tally {
  int rounds = 0;
  int tokens = 0;
  int drafts = 0;
  std::chrono::duration<double> time{};
};

Tally add_reply(Tally tally, engine::Engine& engine, engine::Request request) {
  using Clock = std::chrono::steady_clock;
  const auto done = std::make_shared<std::promise<Tally>>();
  engine.submit(std::move(request), [done, tally, last = Clock::time_point()](const engine::Event& event) mutable {
    if (const auto* output = std::get_if<engine::Output>(&event)) {
      const Clock::time_point before = std::exchange(last, Clock::now());
      if (before == Clock::time_point()) return;  // The first token is the prompt's.
      ++tally.rounds;
      tally.tokens += static_cast<int>(output->tokens.size());
      tally.time += last - before;
    } else if (const auto* finish = std::get_if<engine::Finish>(&event)) {
      tally.drafts += finish->drafted_tokens;
      done->set_value(tally);
    } else if (const auto* failure = std::get_if<engine::Failure>(&event)) {
      done->set_exception(std::make_exception_ptr(Error(failure->message)));
    }
  });
  return done->get_future().get();
}

}  // namespace

std::vector<DrafterScore> score_drafter(std::string_view name, engine::Engine& engine, const Plan& plan,
                                        const Tokenizer& tokenizer) {
  const auto ask = [&](const char* task, bool thinks) {
    engine::Request request;
    request.prompt = tokenizer.encode(fmt::format("<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n<think>\n{}",
                                                  task, thinks ? "" : "\n</think>\n\n"));
    request.sampling = plan.sampling;
    request.max_tokens = plan.reply_tokens;
    request.bypass_cache = true;
    return request;
  };
  // This reply is not counted. It records graphs, and lets the engine time the numbers of drafts.
  add_reply({}, engine, ask("Write a long shell script that makes backups, and explain each part.", false));

  std::vector<DrafterScore> scores;
  for (const TextKind& kind : kTextKinds) {
    Tally tally;
    for (const char* task : kind.tasks) tally = add_reply(tally, engine, ask(task, kind.thinks));
    if (tally.rounds == 0) continue;
    const double rounds = tally.rounds;
    scores.push_back({std::string(name), kind.name, tally.tokens, tally.drafts / rounds, tally.tokens / rounds,
                      tally.tokens / tally.time.count()});
    spdlog::info("{} on {}: {:.1f} tokens a second", name, kind.name, scores.back().decode_tokens_per_second);
  }
  return scores;
}

}  // namespace tandem::bench
