#include "coordinator/engine/engine.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>
#include <random>
#include <thread>
#include <utility>

#include "common/limits.hpp"
#include "common/metrics/metrics.hpp"
#include "coordinator/engine/scheduler.hpp"

namespace tandem::engine {
namespace {

using Clock = std::chrono::steady_clock;

constexpr const char* kShuttingDown = "the server is shutting down";

void validate(const Request& request, int vocabulary_size, int max_context) {
  const auto require = [](bool holds, const std::string& message) {
    if (!holds) throw Refusal(Refusal::Reason::kInvalid, message);
  };
  require(!request.prompt.empty(), "the prompt is empty");
  require(std::ranges::all_of(request.prompt, [&](int token) { return token >= 0 && token < vocabulary_size; }),
          fmt::format("the prompt's token ids must be from 0 to {}", vocabulary_size - 1));
  require(request.max_tokens.value_or(0) >= 0, "the token limit must not be negative");
  require(request.top_logprobs >= 0 && request.top_logprobs <= kMaxTopLogprobs,
          fmt::format("the number of log-probabilities must be from 0 to {}", kMaxTopLogprobs));
  if (std::cmp_greater(request.prompt.size() + (request.max_tokens == 0 ? 0 : 1), max_context)) {
    throw Refusal(Refusal::Reason::kContextTooLong,
                  fmt::format("the prompt is too long: it has {} tokens, and the maximum context length is {} tokens "
                              "with the reply; shorten it, or start the server with a larger --max-context",
                              request.prompt.size(), max_context));
  }
}

/// Far from those of any other run that used the same cache folder, and never 0.
CheckpointId random_checkpoint_id() {
  std::random_device entropy;
  return std::uniform_int_distribution<CheckpointId>(1, CheckpointId{1} << 63U)(entropy);
}

prometheus::Labels label_of(Tier tier) {
  return {{"tier", tier == Tier::kGpu ? "gpu" : tier == Tier::kHost ? "host" : "disk"}};
}

struct TierMeters {
  explicit TierMeters(Tier tier)
      : held(metrics::gauge("tandem_prefix_cache_bytes", "Memory that holds checkpoints.", label_of(tier))),
        read(metrics::counter("tandem_prefix_cache_read_bytes_total", "Bytes copied out of a tier.", label_of(tier))),
        written(
            metrics::counter("tandem_prefix_cache_written_bytes_total", "Bytes copied into a tier.", label_of(tier))) {}

  prometheus::Gauge& held;
  prometheus::Counter& read;
  prometheus::Counter& written;
};

struct Meters {
  explicit Meters(const cluster::MemoryPlan& plan)
      : pages(plan.pages), page_bytes(static_cast<double>(plan.page_bytes)) {}

  TierMeters& of(Tier tier) { return tiers[static_cast<int>(tier)]; }

  void observe(Scheduler& scheduler) {
    for (const Tier tier : kTiers) of(tier).held.Set(page_bytes * scheduler.cache().cached_pages(tier));
    transferring.Set(scheduler.cache().transferring() ? 1 : 0);
    running.Set(scheduler.running());
    waiting.Set(scheduler.waiting());
    kv_usage.Set(1 - static_cast<double>(scheduler.free_pages()) / pages);
  }

  void observe(const cluster::CommandBody& command) {
    if (const auto* prefill = std::get_if<proto::Prefill>(&command)) {
      prompt_tokens.Increment(static_cast<double>(prefill->tokens.size()));
    }
    if (std::holds_alternative<proto::Round>(command)) rounds.Increment();
    if (std::holds_alternative<proto::SwapOut>(command)) swaps.Increment();
    if (const auto* resume = std::get_if<proto::Resume>(&command)) cached_tokens.Increment(resume->length);
    if (const auto* transfer = std::get_if<proto::Transfer>(&command)) {
      for (const proto::Move& move : transfer->moves) {
        const double bytes = page_bytes * static_cast<double>(std::min(move.from_pages.size(), move.to_pages.size()));
        of(move.from).read.Increment(bytes);
        of(move.to).written.Increment(bytes);
      }
    }
  }

  void observe(const Event& event) {
    if (const auto* output = std::get_if<Output>(&event)) {
      generated_tokens.Increment(static_cast<double>(output->tokens.size()));
    }
    if (const auto* finish = std::get_if<Finish>(&event)) {
      drafted.Increment(finish->drafted_tokens);
      accepted.Increment(finish->accepted_drafts);
    }
  }

  int pages;
  double page_bytes;
  std::array<TierMeters, kTiers.size()> tiers{TierMeters(Tier::kGpu), TierMeters(Tier::kHost), TierMeters(Tier::kDisk)};
  prometheus::Gauge& transferring = metrics::gauge("tandem_prefix_cache_copying", "1 while pages move between tiers.");
  prometheus::Counter& cached_tokens =
      metrics::counter("tandem_prompt_tokens_cached_total", "Prompt tokens taken from the cache.");
  prometheus::Gauge& running = metrics::gauge("tandem_requests_running", "Requests that hold a slot.");
  prometheus::Gauge& waiting = metrics::gauge("tandem_requests_waiting", "Requests that are queued or swapped out.");
  prometheus::Gauge& kv_usage = metrics::gauge("tandem_kv_usage_ratio", "Share of the KV pages in use.");
  prometheus::Counter& prompt_tokens = metrics::counter("tandem_prompt_tokens_total", "Prompt tokens read.");
  prometheus::Counter& generated_tokens = metrics::counter("tandem_generated_tokens_total", "Tokens generated.");
  prometheus::Counter& rounds = metrics::counter("tandem_rounds_total", "Decode rounds.");
  prometheus::Counter& swaps = metrics::counter("tandem_swaps_total", "Sequences swapped out to host memory.");
  prometheus::Counter& drafted = metrics::counter("tandem_draft_tokens_total", "Drafts of finished requests.");
  prometheus::Counter& accepted =
      metrics::counter("tandem_draft_tokens_accepted_total", "Drafts of finished requests that were kept.");
};

}  // namespace

class Engine::Loop {
 public:
  Loop(cluster::Cluster& cluster, EngineOptions options)
      : cluster_(cluster),
        plan_(cluster.status().memory),
        options_(std::move(options)),
        scheduler_(plan_, options_.speculation, options_.vocabulary, random_checkpoint_id()),
        meters_(plan_),
        thread_([this] { run(); }) {}

  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;

  ~Loop() {
    post([&] { inbox_.stop = true; });
    thread_.join();
  }

  RequestId submit(Request request, EventSink sink) {
    validate(request, static_cast<int>(options_.vocabulary.token_bytes.size()), plan_.max_context);
    RequestId id = 0;
    post([&] {
      if (closed_because_) throw Refusal(Refusal::Reason::kUnavailable, *closed_because_);
      if (open_requests_ - plan_.slots >= options_.max_pending_requests) {
        throw Refusal(Refusal::Reason::kQueueFull,
                      "the server's queue is full; try again shortly, or raise --max-pending-requests");
      }
      ++open_requests_;
      id = ++last_id_;
      inbox_.arrivals.push_back({id, std::move(request), std::move(sink)});
    });
    return id;
  }

  void cancel(RequestId id) {
    post([&] { inbox_.cancellations.push_back(id); });
  }

  bool accepting() const {
    const std::lock_guard lock(mutex_);
    return !closed_because_;
  }

  bool drain(std::chrono::milliseconds patience) {
    std::unique_lock lock(mutex_);
    if (!closed_because_) closed_because_ = kShuttingDown;
    return emptied_.wait_for(lock, patience, [&] { return open_requests_ == 0 && !delivering_; });
  }

  bool save_cache(std::chrono::milliseconds patience) {
    post([&] { inbox_.save_cache = true; });
    std::unique_lock lock(mutex_);
    return emptied_.wait_for(lock, patience, [&] { return cache_saved_; });
  }

 private:
  struct Arrival {
    RequestId id = 0;
    Request request;
    EventSink sink;
  };

  struct Inbox {
    std::vector<Arrival> arrivals;
    std::vector<RequestId> cancellations;
    bool save_cache = false;
    bool stop = false;
  };

  template <typename Change>
  void post(Change change) {
    {
      const std::lock_guard lock(mutex_);
      change();
    }
    cluster_.wake();
  }

  void run() {
    try {
      serve();
      fail_open_requests(kShuttingDown);
    } catch (const std::exception& fault) {
      spdlog::error("Cannot serve any more: {}", fault.what());
      fail_open_requests(fault.what());
      if (options_.on_fault) options_.on_fault(fault.what());
    }
  }

  void serve() {
    scheduler_.cache().adopt(cluster_.status().disk_entries);
    while (read_inbox()) {
      // The next command goes out first, so the workers compute while the last step's events are delivered.
      if (!stepping_) start_step();
      meters_.observe(scheduler_);
      deliver();
      if (saving_cache_ && !stepping_) update_drain_state([&] { cache_saved_ = true; });
      if (std::optional<proto::StepResult> result = cluster_.wait()) finish_step(std::move(*result));
    }
  }

  /// Returns whether to go on.
  bool read_inbox() {
    Inbox inbox;
    {
      const std::lock_guard lock(mutex_);
      std::swap(inbox, inbox_);
    }
    for (Arrival& arrival : inbox.arrivals) {
      sinks_.emplace(arrival.id, std::move(arrival.sink));
      scheduler_.add(arrival.id, std::move(arrival.request));
    }
    for (const RequestId id : inbox.cancellations) {
      scheduler_.cancel(id);
      if (sinks_.erase(id) > 0) update_drain_state([&] { --open_requests_; });
    }
    if (inbox.save_cache) {
      saving_cache_ = true;
      scheduler_.cache().save_everything();
    }
    return !inbox.stop;
  }

  void start_step() {
    std::optional<cluster::CommandBody> command = scheduler_.start_step();
    if (!command) return;
    meters_.observe(*command);
    step_start_ = Clock::now();
    cluster_.send(std::move(*command));
    stepping_ = true;
  }

  void finish_step(proto::StepResult result) {
    const std::chrono::duration<double, std::milli> took = Clock::now() - step_start_;
    undelivered_ = scheduler_.finish_step(std::move(result), took.count());
    stepping_ = false;
  }

  void deliver() {
    for (auto& [id, event] : std::exchange(undelivered_, {})) {
      const auto sink = sinks_.find(id);
      if (sink == sinks_.end()) continue;
      meters_.observe(event);
      if (std::holds_alternative<Finish>(event) || std::holds_alternative<Failure>(event)) {
        deliver_last(sinks_.extract(sink).mapped(), std::move(event));
      } else {
        sink->second(std::move(event));
      }
    }
  }

  /// A client that hears the end must find its place in the queue free, yet drain() must wait until it has heard.
  void deliver_last(const EventSink& sink, Event event) {
    update_drain_state([&] {
      --open_requests_;
      delivering_ = true;
    });
    sink(std::move(event));
    update_drain_state([&] { delivering_ = false; });
  }

  template <typename Change>
  void update_drain_state(Change change) {
    const std::lock_guard lock(mutex_);
    change();
    emptied_.notify_all();
  }

  void fail_open_requests(const std::string& cause) {
    update_drain_state([&] { closed_because_ = cause; });
    read_inbox();
    for (const auto& [id, sink] : sinks_) undelivered_.push_back({id, Failure{cause}});
    deliver();
  }

  cluster::Cluster& cluster_;
  const cluster::MemoryPlan plan_;
  const EngineOptions options_;

  // Shared between threads.
  mutable std::mutex mutex_;
  std::condition_variable emptied_;
  Inbox inbox_;
  RequestId last_id_ = 0;
  int open_requests_ = 0;
  bool delivering_ = false;
  bool cache_saved_ = false;
  std::optional<std::string> closed_because_;

  // The step thread's own.
  Scheduler scheduler_;
  Meters meters_;
  std::map<RequestId, EventSink> sinks_;
  std::vector<Delivery> undelivered_;
  bool stepping_ = false;
  bool saving_cache_ = false;
  Clock::time_point step_start_;
  std::thread thread_;
};

Engine::Engine(cluster::Cluster& cluster, EngineOptions options)
    : loop_(std::make_unique<Loop>(cluster, std::move(options))) {}

Engine::~Engine() = default;

RequestId Engine::submit(Request request, EventSink sink) { return loop_->submit(std::move(request), std::move(sink)); }
void Engine::cancel(RequestId id) { loop_->cancel(id); }
bool Engine::accepting() const { return loop_->accepting(); }
bool Engine::drain(std::chrono::milliseconds patience) { return loop_->drain(patience); }
bool Engine::save_cache(std::chrono::milliseconds patience) { return loop_->save_cache(patience); }

}  // namespace tandem::engine
