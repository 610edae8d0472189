#include "coordinator/bench/measure.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <set>

#include "common/limits.hpp"
#include "coordinator/engine/engine.hpp"

namespace tandem::bench {
namespace {

using Clock = std::chrono::steady_clock;

/// Of a reply's first rounds, one records its graphs, and a few run while later streams resume from the cache.
constexpr int kUntimedRounds = 1 + kMaxSlots;

engine::Request request_for(const Plan& plan, const std::vector<int>& prompt, int stream) {
  engine::Request request;
  request.prompt = prompt;
  request.sampling = plan.sampling;
  request.sampling.seed = stream;
  request.ignore_eos = true;
  return request;
}

/// Reads a prompt alone, which leaves it in the prefix cache.
engine::Finish prefill(engine::Engine& engine, engine::Request request) {
  const auto end = std::make_shared<std::promise<engine::Event>>();
  request.max_tokens = 1;
  engine.submit(std::move(request), [end](engine::Event event) {
    if (std::holds_alternative<engine::Finish>(event) || std::holds_alternative<engine::Failure>(event)) {
      end->set_value(std::move(event));
    }
  });
  const engine::Event event = end->get_future().get();
  if (const auto* failure = std::get_if<engine::Failure>(&event)) throw Error(failure->message);
  return std::get<engine::Finish>(event);
}

/// Times the rounds in which all streams take part, until there are enough or a stream ends. A round gives each stream
/// one Output, so the last stream's Outputs mark the rounds' ends.
struct RoundTimer {
  RoundTimer(int streams, int rounds) : streams(streams), rounds(rounds) {}

  void hear(int stream, const engine::Event& event) {
    if (over) return;
    const auto* output = std::get_if<engine::Output>(&event);
    if (const auto* failed = std::get_if<engine::Failure>(&event)) failure = failed->message;
    if (output != nullptr && !started.insert(stream).second && std::ssize(started) == streams) {
      if (!ends.empty()) tokens += static_cast<double>(output->tokens.size());
      if (++outputs % streams == 0) ends.push_back(Clock::now());
    }
    over = output == nullptr || std::ssize(ends) > rounds;
    if (over) done.set_value();
  }

  int streams;
  int rounds;
  std::set<int> started;  ///< Those that have their first token.
  int outputs = 0;
  std::vector<Clock::time_point> ends;  ///< The first is that of an untimed round.
  double tokens = 0;
  std::optional<std::string> failure;
  bool over = false;
  std::promise<void> done;
};

/// Returns nothing if a stream runs out of context first.
std::optional<Measurement> decode(engine::Engine& engine, const Plan& plan, std::span<const std::vector<int>> prompts) {
  const int streams = static_cast<int>(prompts.size());
  const auto timer = std::make_shared<RoundTimer>(streams, plan.rounds);
  std::vector<engine::RequestId> requests(streams);
  for (int i = 0; i < streams; ++i) {
    requests[i] = engine.submit(request_for(plan, prompts[i], i),
                                [timer, i](const engine::Event& event) { timer->hear(i, event); });
  }
  timer->done.get_future().wait();
  for (const engine::RequestId request : requests) engine.cancel(request);
  if (timer->failure) throw Error(*timer->failure);
  if (std::ssize(timer->ends) <= plan.rounds) return std::nullopt;

  using Seconds = std::chrono::duration<double>;
  std::vector<double> seconds(plan.rounds);
  for (int i = 0; i < plan.rounds; ++i) seconds[i] = Seconds(timer->ends[i + 1] - timer->ends[i]).count();
  std::ranges::sort(seconds);
  const double tokens_per_round = timer->tokens / (plan.rounds * streams);
  return Measurement{.concurrency = streams,
                     .round_ms = 1e3 * seconds[seconds.size() / 2],
                     .tokens_per_round = tokens_per_round,
                     .acceptance = plan.drafts == 0 ? 0 : (tokens_per_round - 1) / plan.drafts,
                     .decode_tokens_per_second = timer->tokens / Seconds(timer->ends.back() - timer->ends[0]).count()};
}

int streams_that_fit(const plan::MemoryPlan& memory, const Plan& plan, int depth) {
  const int context = depth + (kUntimedRounds + plan.rounds) * (1 + plan.drafts) + 1;
  // The scheduler admits a request only if each running one keeps a spare page.
  return context > memory.max_context ? 0 : std::clamp(memory.pages / (pages_for(context) + 1), 1, memory.slots);
}

}  // namespace

std::vector<Measurement> measure(engine::Engine& engine, const plan::MemoryPlan& memory, const Plan& plan,
                                 const MakePrompt& make_prompt) {
  std::vector<Measurement> measurements;
  for (const int depth : std::set(plan.depths.begin(), plan.depths.end())) {
    std::vector<std::vector<int>> prompts;
    double read_tokens = 0;
    double read_ms = 0;
    const int room = streams_that_fit(memory, plan, depth);
    for (const int concurrency : std::set(plan.concurrencies.begin(), plan.concurrencies.end())) {
      const std::string label = fmt::format("Depth {}, concurrency {}", depth, concurrency);
      for (int stream = static_cast<int>(prompts.size()); stream < concurrency && concurrency <= room; ++stream) {
        spdlog::info("{}: reading prompt {}", label, stream + 1);
        prompts.push_back(make_prompt(stream, depth));
        const engine::Finish finish = prefill(engine, request_for(plan, prompts.back(), stream));
        read_tokens += finish.read_tokens();
        read_ms += finish.prompt_ms;
      }
      std::optional<Measurement> row = concurrency <= room ? decode(engine, plan, prompts) : std::nullopt;
      if (!row) {
        spdlog::warn("{}: left out, since the memory plan has no room for it", label);
        break;
      }
      row->depth = depth;
      row->prefill_tokens_per_second = 1e3 * read_tokens / read_ms;
      spdlog::info("{}: {:.2f} ms a round", label, measurements.emplace_back(*row).round_ms);
    }
  }
  return measurements;
}

}  // namespace tandem::bench
