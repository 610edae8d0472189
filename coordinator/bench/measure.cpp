#include "coordinator/bench/measure.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <chrono>
#include <numeric>
#include <set>
#include <utility>

#include "common/error.hpp"
#include "common/limits.hpp"

namespace tandem::bench {
namespace {

using Clock = std::chrono::steady_clock;

/// The first round of a new shape records its graphs.
constexpr int kUntimedRounds = 1;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

int token_of(const proto::Sample& sample) {
  if (sample.token < 0) throw Error("the model's logits are not finite; its file may be damaged");
  return sample.token;
}

/// The streams of one depth. Stream i has slot i and its own run of pages, and goes on from one concurrency to the
/// next.
class Streams {
 public:
  Streams(cluster::Cluster& cluster, const Plan& plan, int depth)
      : cluster_(cluster), plan_(plan), depth_(depth), pages_each_(ceil_div(plan.context_for(depth), kPageTokens)) {}

  [[nodiscard]] int count() const { return static_cast<int>(next_round_.entries.size()); }

  [[nodiscard]] int most_that_fit() const {
    const cluster::MemoryPlan& memory = cluster_.status().memory;
    return plan_.context_for(depth_) > memory.max_context ? 0 : std::min(memory.slots, memory.pages / pages_each_);
  }

  void add(const std::vector<int>& prompt) {
    proto::Open open{.slot = count(), .sampling = plan_.sampling};
    open.sampling.seed = count();
    cluster_.run(open);
    const Clock::time_point start = Clock::now();
    const int anchor = prefill(open.slot, prompt);
    prefill_seconds_ += seconds_since(start);
    next_round_.entries.push_back({.slot = open.slot,
                                   .position = depth_,
                                   .anchor = anchor,
                                   .mtp_drafts = plan_.drafts,
                                   .drafts = {},
                                   .new_pages = {}});
  }

  Measurement decode() {
    for (int i = 0; i < kUntimedRounds; ++i) run_round();
    std::vector<double> seconds(plan_.rounds);
    double tokens = 0;
    for (double& time : seconds) {
      const Clock::time_point start = Clock::now();
      tokens += run_round();
      time = seconds_since(start);
    }
    std::ranges::sort(seconds);
    const double tokens_per_round = tokens / (plan_.rounds * count());
    return {.depth = depth_,
            .concurrency = count(),
            .prefill_tokens_per_second = static_cast<double>(depth_) * count() / prefill_seconds_,
            .round_ms = 1e3 * seconds[seconds.size() / 2],
            .tokens_per_round = tokens_per_round,
            .acceptance = plan_.drafts == 0 ? 0 : (tokens_per_round - 1) / plan_.drafts,
            .decode_tokens_per_second = tokens / std::reduce(seconds.begin(), seconds.end())};
  }

 private:
  /// Returns the first generated token.
  int prefill(int slot, const std::vector<int>& prompt) {
    std::vector<int> pages(pages_each_);
    std::iota(pages.begin(), pages.end(), slot * pages_each_);
    proto::StepResult result;
    for (int first = 0, end = 0; first < depth_; first = end) {
      end = first + std::min(cluster_.status().memory.prefill_chunk, depth_ - first);
      result = cluster_.run(proto::Prefill{.slot = slot,
                                           .position = first,
                                           .tokens = {prompt.begin() + first, prompt.begin() + end},
                                           .new_pages = std::exchange(pages, {}),
                                           .next_token = end < depth_ ? prompt[end] : -1,
                                           .sample = end == depth_});
    }
    return token_of(result.sequences.at(0).samples.at(0));
  }

  /// Returns the tokens that all streams gained.
  int run_round() {
    const proto::StepResult result = cluster_.run(next_round_);
    int tokens = 0;
    for (proto::RoundEntry& entry : next_round_.entries) {
      const proto::SequenceResult& sequence = result.sequences.at(entry.slot);
      int kept = 0;
      while (kept < std::ssize(sequence.drafts) && sequence.drafts[kept] == sequence.samples.at(kept).token) ++kept;
      entry.keep = 1 + kept;
      entry.position += entry.keep;
      entry.anchor = token_of(sequence.samples.at(kept));
      tokens += entry.keep;
    }
    return tokens;
  }

  cluster::Cluster& cluster_;
  const Plan& plan_;
  int depth_;
  int pages_each_;
  proto::Round next_round_;
  double prefill_seconds_ = 0;
};

}  // namespace

int Plan::context_for(int depth) const {
  return depth + static_cast<int>(concurrencies.size()) * (kUntimedRounds + rounds) * (1 + drafts) + 1;
}

std::vector<Measurement> measure(cluster::Cluster& cluster, const Plan& plan, const MakePrompt& make_prompt) {
  std::vector<Measurement> measurements;
  for (const int depth : plan.depths) {
    Streams streams(cluster, plan, depth);
    for (const int concurrency : std::set(plan.concurrencies.begin(), plan.concurrencies.end())) {
      const std::string label = fmt::format("Depth {}, concurrency {}", depth, concurrency);
      if (concurrency > streams.most_that_fit()) {
        spdlog::warn("{}: left out, since the memory plan has room for {} such streams", label,
                     streams.most_that_fit());
        break;
      }
      while (streams.count() < concurrency) {
        spdlog::info("{}: reading prompt {}", label, streams.count() + 1);
        streams.add(make_prompt(streams.count(), depth));
      }
      spdlog::info("{}: {:.2f} ms a round", label, measurements.emplace_back(streams.decode()).round_ms);
    }
  }
  return measurements;
}

}  // namespace tandem::bench
