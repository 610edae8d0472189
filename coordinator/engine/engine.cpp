#include "coordinator/engine/engine.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <random>
#include <thread>
#include <utility>

#include "coordinator/cluster/model_files.hpp"
#include "coordinator/engine/meters.hpp"
#include "coordinator/engine/recovery/fault_count.hpp"
#include "coordinator/engine/schedule/scheduler.hpp"
#include "coordinator/engine/validation.hpp"

namespace tandem::engine {
namespace {

using Clock = std::chrono::steady_clock;

constexpr const char* kShuttingDown = "the server is shutting down";
constexpr std::chrono::seconds kPingInterval{5};
/// Each fault in a row after the first adds this much to the pause before a restart, since a reset card needs time.
constexpr std::chrono::milliseconds kRestartPause{500};
/// A step that has used this share of its time-out is probably hung, though it is too early to kill the workers.
constexpr double kSuspectShareOfTimeout = 0.25;
constexpr Clock::time_point kNever = Clock::time_point::max();

/// Far from those of any other run that used the same cache folder, and never 0.
CheckpointId random_checkpoint_id() {
  std::random_device entropy;
  return std::uniform_int_distribution<CheckpointId>(1, CheckpointId{1} << 63U)(entropy);
}

struct Stopped {};

}  // namespace

class Engine::Loop {
 public:
  Loop(cluster::Cluster& cluster, EngineOptions options)
      : cluster_(cluster),
        plan_(cluster.status().memory),
        options_(std::move(options)),
        activity_{.workers = cluster.status().workers, .requests = {}, .collective = cluster.status().collective},
        scheduler_(plan_, options_.speculation, options_.vocabulary, random_checkpoint_id()),
        masks_(options_.vocabulary.token_bytes.size(), [this] { cluster_.wake(); }),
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
    Activity activity = activity_;
    activity.stuck = Clock::now() > stuck_at_.load();
    return activity;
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
      } catch (const cluster::ModelChanged&) {
        throw;
      } catch (const Error& fault) {
        recover(fault.what());
      }
    }
  }

  void take_turn() {
    read_inbox_or_stop();
    if (!clients_.empty() && !saving_cache_) note_use();
    // The next command goes out first, so the workers compute while the last step's events are delivered.
    if (step_ == Step::kNone && rest_ != Rest::kAsleep) start_step();
    for (MaskOrder& order : scheduler_.take_mask_orders()) masks_.start(std::move(order));
    expect_next_turn();
    report();
    if (step_ == Step::kNone && saving_cache_) update_drain_state([&] { cache_saved_ = true; });
    if (step_ == Step::kNone && !saving_cache_ && is_due_to_sleep()) return go_to_sleep();
    if (std::optional<proto::StepResult> result = cluster_.wait()) finish_step(std::move(*result));
  }

  void expect_next_turn() {
    if (step_ == Step::kNone) {
      stuck_at_ = Clock::now() + options_.stuck_after;
    } else {
      const auto slow = std::chrono::duration_cast<Clock::duration>(cluster_.step_timeout() * kSuspectShareOfTimeout);
      stuck_at_ = step_start_ + std::max<Clock::duration>(options_.stuck_after, slow);
    }
  }

  // ---- Sleep ----

  void note_use() {
    if (rest_ == Rest::kAsleep) return wake_up();
    if (rest_ == Rest::kSaving) scheduler_.cache().save_as_usual();
    rest_ = Rest::kAwake;
    used_at_ = Clock::now();
  }

  [[nodiscard]] bool is_due_to_sleep() const {
    return options_.sleep_after.count() > 0 && rest_ != Rest::kAsleep && clients_.empty() &&
           Clock::now() - used_at_ >= options_.sleep_after;
  }

  /// Takes two calls: the first starts saving the cache, and the second comes when no step of that is left.
  void go_to_sleep() {
    if (std::exchange(rest_, Rest::kSaving) == Rest::kAwake) return scheduler_.cache().save_everything();
    cluster_.stop();
    scheduler_.recover("the workers were stopped");
    scheduler_.cache().save_as_usual();
    rest_ = Rest::kAsleep;
    meters_.set_asleep(true);
    update_drain_state(
        [&] { activity_ = {.asleep = true, .workers = {}, .requests = {}, .collective = activity_.collective}; });
    spdlog::info("Sleeping; the next request loads the model again");
  }

  /// Another program may have taken the cards meanwhile. Then only the waiting requests fail, and the next tries again.
  void wake_up() {
    spdlog::info("Waking up");
    stuck_at_ = awake_at_ = kNever;
    try {
      start_workers();
      rest_ = Rest::kAwake;
      meters_.set_asleep(false);
    } catch (const cluster::ModelChanged&) {
      throw;
    } catch (const Error& fault) {
      spdlog::error("Cannot wake up: {}", fault.what());
      cluster_.stop();
      cancel_all({fmt::format("the model could not be loaded again after sleep: {}", fault.what()), true});
    }
    used_at_ = awake_at_ = Clock::now();
  }

  // ---- Recovery ----

  /// Throws Error, with the last cause, in a crash loop.
  void recover(std::string cause) {
    update_drain_state([&] { activity_.recovering = true; });
    step_ = Step::kNone;
    stuck_at_ = kNever;
    faults_.add();
    if (std::optional<Delivery> culprit = scheduler_.recover(cause)) {
      undelivered_.push_back(std::move(*culprit));
      faults_.excuse();
    }
    for (; faults_.in_a_row() < FaultCount::kLimit; faults_.add()) {
      spdlog::error("Restarting the workers: {}", cause);
      try {
        return restart();
      } catch (const cluster::ModelChanged&) {
        throw;
      } catch (const Error& fault) {
        cause = fault.what();
      }
    }
    throw Error(fmt::format("the workers failed {} times in a row; the last time, {}", FaultCount::kLimit, cause));
  }

  void restart() {
    attend();
    for (const auto end = Clock::now() + kRestartPause * (faults_.in_a_row() - 1); Clock::now() < end; attend()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
    meters_.count_restart();
    start_workers();
    spdlog::info("The workers are back; {} open requests go on", clients_.size());
  }

  void start_workers() {
    const cluster::ClusterStatus status = cluster_.restart([this] { attend(); });
    scheduler_.cache().adopt(status.disk_entries);
    faults_.note_ready();
    update_drain_state([&] {
      activity_.recovering = activity_.asleep = false;
      activity_.workers = status.workers;
      activity_.collective = status.collective;
    });
  }

  /// What goes on while there are no workers, and so no cache to save.
  void attend() {
    read_inbox_or_stop();
    report();
    if (saving_cache_) update_drain_state([&] { cache_saved_ = true; });
  }

  // ---- Requests and steps ----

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
    for (FinishedMask& mask : masks_.take_finished()) scheduler_.add_mask(std::move(mask));
    for (const RequestId id : inbox.cancellations) {
      masks_.cancel(id);
      scheduler_.cancel(id);
      if (clients_.erase(id) == 0) continue;
      meters_.count_cancellation();
      update_drain_state([&] { --open_requests_; });
    }
    if (inbox.save_cache) {
      saving_cache_ = true;
      cancel_all({kShuttingDown});
      scheduler_.cache().save_everything();
    }
    return !inbox.stop;
  }

  void cancel_all(const Failure& failure) {
    for (const auto& [id, client] : clients_) {
      scheduler_.cancel(id);
      undelivered_.push_back({id, failure});
    }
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
    } else if (client.queue_timeout && std::min(waited, Clock::now() - awake_at_) > *client.queue_timeout) {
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
  std::atomic<Clock::time_point> stuck_at_ = kNever;  ///< Unless the step thread has taken another turn by then.

  // The step thread's own.
  Scheduler scheduler_;
  MaskMaker masks_;
  Meters meters_;
  FaultCount faults_;
  std::map<RequestId, Client> clients_;
  std::vector<Delivery> undelivered_;
  enum class Step : std::uint8_t { kNone, kScheduled, kPing } step_ = Step::kNone;
  bool saving_cache_ = false;
  enum class Rest : std::uint8_t { kAwake, kSaving, kAsleep } rest_ = Rest::kAwake;
  Clock::time_point used_at_ = Clock::now();  ///< When a request was last open.
  Clock::time_point awake_at_ = used_at_;     ///< A queue's time-out does not count the wait before that.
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
