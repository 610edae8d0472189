#include "coordinator/engine/engine.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>
#include <random>
#include <thread>
#include <utility>

#include "coordinator/engine/meters.hpp"
#include "coordinator/engine/schedule/scheduler.hpp"
#include "coordinator/engine/validation.hpp"

namespace tandem::engine {
namespace {

using Clock = std::chrono::steady_clock;

constexpr const char* kShuttingDown = "the server is shutting down";
constexpr std::chrono::seconds kPingInterval{5};
/// Each fault in a row after the first adds this much to the pause before a restart, since a reset card needs time.
constexpr std::chrono::milliseconds kRestartPause{500};

/// Far from those of any other run that used the same cache folder, and never 0.
CheckpointId random_checkpoint_id() {
  std::random_device entropy;
  return std::uniform_int_distribution<CheckpointId>(1, CheckpointId{1} << 63U)(entropy);
}

/// Faults with no useful work between them. A few are bad luck; more are a crash loop.
class FaultCount {
 public:
  static constexpr int kLimit = 5;

  [[nodiscard]] int in_a_row() const { return faults_; }
  void add() {
    if (rounds_ >= kHealthyRounds || answered_at_ - ready_at_ > kHealthyTime) faults_ = 0;
    ++faults_;
    rounds_ = 0;
    ready_at_ = answered_at_;
  }
  /// For the fault that exposed its culprit.
  void excuse() { --faults_; }
  void note_ready() { ready_at_ = answered_at_ = Clock::now(); }
  void note_answer() { answered_at_ = Clock::now(); }
  void note_round() { rounds_ = std::min(rounds_ + 1, kHealthyRounds); }
  void note_finish() { faults_ = 0; }

 private:
  static constexpr int kHealthyRounds = 32;
  static constexpr std::chrono::minutes kHealthyTime{1};

  int faults_ = 0;
  int rounds_ = 0;
  Clock::time_point ready_at_ = Clock::now();
  Clock::time_point answered_at_ = ready_at_;  ///< The wait for a worker that hangs is no healthy time.
};

struct Stopped {};

}  // namespace

class Engine::Loop {
 public:
  Loop(cluster::Cluster& cluster, EngineOptions options)
      : cluster_(cluster),
        plan_(cluster.status().memory),
        options_(std::move(options)),
        activity_{.workers = cluster.status().workers, .requests = {}},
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
    validate(request, options_.vocabulary, plan_);
    RequestId id = 0;
    post([&] {
      if (closed_because_) throw Refusal(Refusal::Reason::kUnavailable, *closed_because_);
      if (open_requests_ - plan_.slots >= options_.max_pending_requests) {
        throw Refusal(Refusal::Reason::kQueueFull,
                      "the server's queue is full; try again shortly, or raise --max-pending-requests");
      }
      ++open_requests_;
      id = ++last_id_;
      inbox_.arrivals.push_back({id, std::move(request), std::move(sink), Clock::now()});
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

  Activity activity() const {
    const std::lock_guard lock(mutex_);
    return activity_;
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
    Clock::time_point time;
  };

  struct Client {
    EventSink sink;
    Clock::time_point arrival;
    std::optional<std::chrono::milliseconds> queue_timeout;
    bool queued = true;
    bool has_output = false;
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
    } catch (const Stopped&) {
      fail_open_requests(kShuttingDown);
    } catch (const std::exception& fault) {
      spdlog::error("Cannot serve any more: {}", fault.what());
      fail_open_requests(fault.what());
      if (options_.on_fault) options_.on_fault(fault.what());
    }
  }

  void serve() {
    scheduler_.cache().adopt(cluster_.status().disk_entries);
    for (;;) {
      try {
        take_turn();
      } catch (const Error& fault) {
        recover(fault.what());
      }
    }
  }

  void take_turn() {
    read_inbox_or_stop();
    // The next command goes out first, so the workers compute while the last step's events are delivered.
    if (step_ == Step::kNone) start_step();
    report();
    if (saving_cache_ && step_ == Step::kNone) update_drain_state([&] { cache_saved_ = true; });
    if (std::optional<proto::StepResult> result = cluster_.wait()) finish_step(std::move(*result));
  }

  /// Throws Error, with the last cause, in a crash loop.
  void recover(std::string cause) {
    update_drain_state([&] { activity_.recovering = true; });
    step_ = Step::kNone;
    faults_.add();
    if (std::optional<Delivery> culprit = scheduler_.recover(cause)) {
      undelivered_.push_back(std::move(*culprit));
      faults_.excuse();
    }
    for (; faults_.in_a_row() < FaultCount::kLimit; faults_.add()) {
      spdlog::error("Restarting the workers: {}", cause);
      try {
        return restart();
      } catch (const Error& fault) {
        cause = fault.what();
      }
    }
    throw Error(fmt::format("the workers failed {} times in a row; the last time, {}", FaultCount::kLimit, cause));
  }

  void restart() {
    const auto attend = [&] {
      read_inbox_or_stop();
      report();
    };
    attend();
    for (const auto end = Clock::now() + kRestartPause * (faults_.in_a_row() - 1); Clock::now() < end; attend()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
    meters_.count_restart();
    const cluster::ClusterStatus status = cluster_.restart(attend);
    scheduler_.cache().adopt(status.disk_entries);
    faults_.note_ready();
    spdlog::info("The workers are back; {} open requests go on", clients_.size());
    update_drain_state([&] {
      activity_.recovering = false;
      activity_.workers = status.workers;
    });
  }

  void read_inbox_or_stop() {
    if (!read_inbox()) throw Stopped();
  }

  /// Returns whether to go on.
  bool read_inbox() {
    Inbox inbox;
    {
      const std::lock_guard lock(mutex_);
      std::swap(inbox, inbox_);
    }
    for (Arrival& arrival : inbox.arrivals) {
      clients_.emplace(arrival.id, Client{std::move(arrival.sink), arrival.time, arrival.request.queue_timeout});
      scheduler_.add(arrival.id, std::move(arrival.request));
    }
    for (const RequestId id : inbox.cancellations) {
      scheduler_.cancel(id);
      if (clients_.erase(id) == 0) continue;
      meters_.count_cancellation();
      update_drain_state([&] { --open_requests_; });
    }
    if (inbox.save_cache) {
      saving_cache_ = true;
      for (const auto& [id, client] : clients_) {
        scheduler_.cancel(id);
        undelivered_.push_back({id, Failure{kShuttingDown}});
      }
      scheduler_.cache().save_everything();
    }
    return !inbox.stop;
  }

  void start_step() {
    std::optional<proto::CommandBody> command = scheduler_.start_step();
    if (!command && Clock::now() - step_start_ < kPingInterval) return;
    step_ = command ? Step::kScheduled : Step::kPing;
    if (!command) command = proto::Ping{};
    if (std::holds_alternative<proto::Round>(*command)) faults_.note_round();
    meters_.observe(*command);
    step_start_ = Clock::now();
    cluster_.send(std::move(*command));
  }

  void finish_step(proto::StepResult result) {
    faults_.note_answer();
    if (std::exchange(step_, Step::kNone) == Step::kPing) return;
    const std::chrono::duration<double, std::milli> took = Clock::now() - step_start_;
    undelivered_ = scheduler_.finish_step(std::move(result), took.count());
  }

  void report() {
    std::vector<RequestProgress> progress = scheduler_.progress();
    for (const RequestProgress& request : progress) watch_queue(request);
    meters_.observe(scheduler_);
    {
      const std::lock_guard lock(mutex_);
      activity_.requests.swap(progress);
    }
    deliver();
  }

  void watch_queue(const RequestProgress& request) {
    Client& client = clients_.at(request.id);
    if (!client.queued) return;
    const Clock::duration waited = Clock::now() - client.arrival;
    if (request.phase != RequestProgress::Phase::kQueued) {
      client.queued = false;
      meters_.observe_queue_time(waited);
    } else if (client.queue_timeout && waited > *client.queue_timeout) {
      scheduler_.cancel(request.id);
      undelivered_.push_back({request.id, Failure{"the request waited too long for a free slot; try again shortly, or "
                                                  "raise --pending-timeout-ms",
                                                  true}});
    }
  }

  void deliver() {
    for (auto& [id, event] : std::exchange(undelivered_, {})) {
      const auto place = clients_.find(id);
      if (place == clients_.end()) continue;
      Client& client = place->second;
      meters_.observe(event);
      if (std::holds_alternative<Output>(event) && !std::exchange(client.has_output, true)) {
        meters_.observe_first_token(Clock::now() - client.arrival);
      }
      if (std::holds_alternative<Finish>(event)) faults_.note_finish();
      if (std::holds_alternative<Finish>(event) || std::holds_alternative<Failure>(event)) {
        deliver_last(clients_.extract(place).mapped().sink, std::move(event));
      } else {
        client.sink(std::move(event));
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
    for (const auto& [id, client] : clients_) undelivered_.push_back({id, Failure{cause}});
    deliver();
  }

  cluster::Cluster& cluster_;
  const plan::MemoryPlan plan_;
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
  Activity activity_;

  // The step thread's own.
  Scheduler scheduler_;
  Meters meters_;
  FaultCount faults_;
  std::map<RequestId, Client> clients_;
  std::vector<Delivery> undelivered_;
  enum class Step : std::uint8_t { kNone, kScheduled, kPing } step_ = Step::kNone;
  bool saving_cache_ = false;
  Clock::time_point step_start_ = Clock::now();
  std::thread thread_;
};

Engine::Engine(cluster::Cluster& cluster, EngineOptions options)
    : loop_(std::make_unique<Loop>(cluster, std::move(options))) {}

Engine::~Engine() = default;

RequestId Engine::submit(Request request, EventSink sink) { return loop_->submit(std::move(request), std::move(sink)); }
void Engine::cancel(RequestId id) { loop_->cancel(id); }
bool Engine::accepting() const { return loop_->accepting(); }
Activity Engine::activity() const { return loop_->activity(); }
bool Engine::drain(std::chrono::milliseconds patience) { return loop_->drain(patience); }
bool Engine::save_cache(std::chrono::milliseconds patience) { return loop_->save_cache(patience); }

}  // namespace tandem::engine
