#include "coordinator/engine/meters.hpp"

#include <algorithm>
#include <array>

#include "common/metrics/metrics.hpp"

namespace tandem::engine {
namespace {

using metrics::counter;
using metrics::gauge;
using prometheus::Counter;
using prometheus::Gauge;
using prometheus::Histogram;

prometheus::Labels label_of(Tier tier) {
  return {{"tier", tier == Tier::kGpu ? "gpu" : tier == Tier::kHost ? "host" : "disk"}};
}

struct TierSeries {
  explicit TierSeries(Tier tier)
      : held(gauge("tandem_prefix_cache_bytes", "Memory that holds checkpoints.", label_of(tier))),
        read(counter("tandem_prefix_cache_read_bytes_total", "Bytes copied out of a tier.", label_of(tier))),
        written(counter("tandem_prefix_cache_written_bytes_total", "Bytes copied into a tier.", label_of(tier))),
        hits(counter("tandem_prefix_cache_hits_total", "Finished requests that resumed, by their slowest tier.",
                     label_of(tier))) {}

  Gauge& held;
  Counter& read;
  Counter& written;
  Counter& hits;
};

Counter& requests(const char* outcome) {
  return counter("tandem_requests_total", "Accepted requests that are over.", {{"outcome", outcome}});
}

Gauge& pages(const char* state) { return gauge("tandem_kv_pages", "KV pages on each GPU.", {{"state", state}}); }

Histogram& waits(const char* name, const char* help) {
  return metrics::histogram(name, help, {0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900});
}

}  // namespace

struct Meters::Series {
  TierSeries& of(Tier tier) { return tiers[static_cast<int>(tier)]; }

  std::array<TierSeries, kTiers.size()> tiers{TierSeries(Tier::kGpu), TierSeries(Tier::kHost), TierSeries(Tier::kDisk)};
  Counter& misses = counter("tandem_prefix_cache_misses_total", "Finished requests that read their whole prompt.");
  Gauge& transferring = gauge("tandem_prefix_cache_copying", "1 while pages move between tiers.");
  Gauge& windowed_bytes = gauge("tandem_kvmem_bytes", "Host memory that holds conversations longer than the pool.");
  Counter& windowed = counter("tandem_kvmem_requests_total", "Finished requests that saw only a window.");

  Gauge& running = gauge("tandem_requests_running", "Requests that hold a slot.");
  Gauge& waiting = gauge("tandem_requests_waiting", "Requests that are queued or swapped out.");
  Counter& finished = requests("finished");
  Counter& failed = requests("failed");
  Counter& cancelled = requests("cancelled");
  Histogram& queue_time = waits("tandem_queue_time_seconds", "From a request's arrival to its first slot.");
  Histogram& first_token = waits("tandem_time_to_first_token_seconds", "From a request's arrival to its first token.");
  Histogram& per_token =
      metrics::histogram("tandem_time_per_output_token_seconds", "A reply's mean time per token, after its first.",
                         {0.001, 0.0025, 0.005, 0.0075, 0.01, 0.015, 0.02, 0.03, 0.05, 0.1, 0.25, 1});

  Gauge& kv_usage = gauge("tandem_kv_usage_ratio", "Share of the KV pages in use.");
  Gauge& used_pages = pages("used");
  Gauge& cached_pages = pages("cached");
  Gauge& free_pages = pages("free");
  Counter& cached_tokens = counter("tandem_prompt_tokens_cached_total", "Prompt tokens taken from the cache.");
  Counter& prompt_tokens = counter("tandem_prompt_tokens_total", "Prompt tokens read.");
  Counter& generated_tokens = counter("tandem_generated_tokens_total", "Tokens generated.");
  Counter& rounds = counter("tandem_rounds_total", "Decode rounds.");
  Counter& swaps = counter("tandem_swaps_total", "Sequences swapped out to host memory.");
  Counter& drafted = counter("tandem_draft_tokens_total", "Drafts of finished requests.");
  Counter& accepted = counter("tandem_draft_tokens_accepted_total", "Drafts of finished requests that were kept.");
  Counter& restarts = counter("tandem_worker_restarts_total", "Times that all ranks were started again.");
  Gauge& asleep = gauge("tandem_sleeping", "1 while --sleep-after has stopped the workers.");
};

Meters::Meters(const plan::MemoryPlan& plan)
    : pages_(plan.pages),
      page_bytes_(static_cast<double>(plan.page_bytes)),
      has_window_(plan.window.pages > 0),
      series_(std::make_unique<Series>()) {}

Meters::~Meters() = default;

void Meters::observe(Scheduler& scheduler) {
  PrefixCache& cache = scheduler.cache();
  const int windowed = has_window_ ? cache.windowed_pages() : 0;
  for (const Tier tier : kTiers) {
    series_->of(tier).held.Set(page_bytes_ * (cache.cached_pages(tier) - (tier == Tier::kHost ? windowed : 0)));
  }
  const Scheduler::Counts counts = scheduler.take_counts();
  series_->swaps.Increment(counts.swaps);
  series_->cached_tokens.Increment(counts.cached_tokens);
  series_->transferring.Set(cache.transferring() ? 1 : 0);
  series_->windowed_bytes.Set(page_bytes_ * windowed);
  series_->running.Set(scheduler.running());
  series_->waiting.Set(scheduler.waiting());
  series_->kv_usage.Set(1 - static_cast<double>(cache.room()) / pages_);
  series_->used_pages.Set(pages_ - cache.room());
  series_->cached_pages.Set(cache.room() - cache.free_pages());
  series_->free_pages.Set(cache.free_pages());
}

void Meters::observe(const proto::CommandBody& command) {
  if (const auto* prefill = std::get_if<proto::Prefill>(&command); prefill != nullptr && prefill->first_layer == 0) {
    series_->prompt_tokens.Increment(static_cast<double>(prefill->tokens.size()));
  }
  if (std::holds_alternative<proto::Round>(command)) series_->rounds.Increment();
  if (const auto* copy = std::get_if<proto::Copy>(&command)) {
    for (const proto::Move& move : copy->moves) {
      const double bytes = page_bytes_ * static_cast<double>(std::min(move.from_pages.size(), move.to_pages.size()));
      series_->of(move.from).read.Increment(bytes);
      series_->of(move.to).written.Increment(bytes);
    }
  }
}

void Meters::observe(const Event& event) {
  if (const auto* output = std::get_if<Output>(&event)) {
    series_->generated_tokens.Increment(static_cast<double>(output->tokens.size()));
  }
  if (std::holds_alternative<Failure>(event)) series_->failed.Increment();
  const auto* finish = std::get_if<Finish>(&event);
  if (finish == nullptr) return;
  series_->finished.Increment();
  series_->drafted.Increment(finish->drafted_tokens);
  series_->accepted.Increment(finish->accepted_drafts);
  (finish->cache.cached_tokens > 0 ? series_->of(finish->cache.tier).hits : series_->misses).Increment();
  if (finish->windowed) series_->windowed.Increment();
  if (finish->completion_tokens > 1) {
    series_->per_token.Observe(finish->completion_ms / 1000 / (finish->completion_tokens - 1));
  }
}

void Meters::observe_queue_time(Seconds time) { series_->queue_time.Observe(time.count()); }
void Meters::observe_first_token(Seconds time) { series_->first_token.Observe(time.count()); }
void Meters::count_cancellation() { series_->cancelled.Increment(); }
void Meters::count_restart() { series_->restarts.Increment(); }
void Meters::set_asleep(bool asleep) { series_->asleep.Set(asleep ? 1 : 0); }

}  // namespace tandem::engine
