#include "coordinator/engine/engine.hpp"

#include <doctest/doctest.h>

#include <atomic>
#include <condition_variable>
#include <future>
#include <mutex>
#include <thread>
#include <utility>

#include "tests/coordinator/engine/scripted_worker.hpp"

namespace tandem::engine {
namespace {

using namespace std::chrono_literals;

/// A cluster whose steps do not finish until the test lets them.
class HeldCluster final : public cluster::Cluster {
 public:
  [[nodiscard]] const cluster::ClusterStatus& status() const override { return status_; }
  void wake() override { raise(woken_); }
  void send(proto::CommandBody command) override { result_ = worker_.run(command); }
  [[nodiscard]] std::chrono::duration<double> step_timeout() const override { return {}; }
  void stop() override {}

  std::optional<proto::StepResult> wait() override {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return broken_ || woken_ || (released_ && result_); });
    if (broken_) throw Error("rank 1 died");
    if (std::exchange(woken_, false)) return std::nullopt;
    return std::exchange(result_, std::nullopt);
  }

  cluster::ClusterStatus restart(const std::function<void()>& /*on_wake*/) override {
    const std::lock_guard lock(mutex_);
    if (!repairable) throw Error("no GPU was found");
    worker_ = ScriptedWorker(status_.memory);
    result_.reset();
    broken_ = false;
    released_ = true;
    cluster::ClusterStatus status{.workers = {{.pid = 42}}};
    status.collective = "host";
    return status;
  }

  std::atomic<bool> repairable = true;

  void release() { raise(released_); }
  void break_down() { raise(broken_); }

 private:
  void raise(bool& flag) {
    const std::lock_guard lock(mutex_);
    flag = true;
    changed_.notify_all();
  }

  cluster::ClusterStatus status_{.memory = {.max_context = 128, .pages = 2, .slots = 1, .prefill_chunk = 64}};
  ScriptedWorker worker_{status_.memory};
  std::optional<proto::StepResult> result_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool woken_ = false;
  bool released_ = false;
  bool broken_ = false;
};

struct Server {
  struct Pending {
    RequestId id = 0;
    std::future<Event> last_event;
  };

  Pending submit(Request request = {.prompt = {1, 2}, .max_tokens = 5, .ignore_eos = true}) {
    const auto promise = std::make_shared<std::promise<Event>>();
    const auto sink = [promise](Event event) {
      if (!std::holds_alternative<Output>(event)) promise->set_value(std::move(event));
    };
    return {engine->submit(std::move(request), sink), promise->get_future()};
  }

  std::optional<Refusal::Reason> refusal(Request request = {.prompt = {1}}) {
    try {
      submit(std::move(request));
      return std::nullopt;
    } catch (const Refusal& refused) {
      return refused.reason();
    }
  }

  HeldCluster cluster;
  std::promise<std::string> fault;
  std::optional<Engine> engine{std::in_place, cluster,
                               EngineOptions{.vocabulary = toy_vocabulary(),
                                             .max_pending_requests = 1,
                                             .on_fault = [this](const std::string& cause) { fault.set_value(cause); }}};
};

TEST_CASE_FIXTURE(Server, "bad requests are refused") {
  using enum Refusal::Reason;
  CHECK(refusal({}) == kInvalid);
  CHECK(refusal({.prompt = {kToyTokens}}) == kInvalid);
  CHECK(refusal({.prompt = {-1}}) == kInvalid);
  CHECK(refusal({.prompt = {1}, .max_tokens = -1}) == kInvalid);
  CHECK(refusal({.prompt = {1}, .top_logprobs = 21}) == kInvalid);
  CHECK(refusal({.prompt = std::vector<int>(128)}) == kContextTooLong);
  CHECK_FALSE(refusal({.prompt = std::vector<int>(128), .max_tokens = 0}));
}

TEST_CASE_FIXTURE(Server, "the queue is bounded, and a cancellation makes room even during a step") {
  Pending first = submit();
  Pending second = submit();
  CHECK(refusal() == Refusal::Reason::kQueueFull);
  engine->cancel(first.id);
  CHECK_THROWS_AS(first.last_event.get(), std::future_error);
  cluster.release();
  CHECK(std::get<Finish>(second.last_event.get()).completion_tokens == 5);
  CHECK_FALSE(refusal());
  CHECK_FALSE(refusal());
}

TEST_CASE_FIXTURE(Server, "a drain refuses new requests and finishes the open ones") {
  Pending open = submit();
  CHECK_FALSE(engine->drain(1ms));
  CHECK_FALSE(engine->accepting());
  CHECK(refusal() == Refusal::Reason::kUnavailable);
  cluster.release();
  CHECK(engine->drain(1min));
  CHECK(open.last_event.wait_for(0s) == std::future_status::ready);
}

TEST_CASE_FIXTURE(Server, "a request that waits too long for a slot fails, and one that has a slot does not") {
  const Request impatient{.prompt = {1}, .max_tokens = 1, .queue_timeout = 0ms};
  Pending running = submit(impatient);
  CHECK(std::get<Failure>(submit(impatient).last_event.get()).overloaded);
  cluster.release();
  CHECK(std::holds_alternative<Finish>(running.last_event.get()));
}

TEST_CASE_FIXTURE(Server, "after a fault the workers restart, and running and waiting requests go on") {
  std::array open{submit(), submit()};
  cluster.break_down();
  for (Pending& each : open) CHECK(std::get<Finish>(each.last_event.get()).completion_tokens == 5);
  CHECK_FALSE(engine->activity().recovering);
  CHECK(engine->activity().workers.at(0).pid == 42);
  CHECK(engine->activity().collective == "host");
}

TEST_CASE_FIXTURE(Server, "a crash loop fails every request with its cause") {
  std::array open{submit(), submit()};
  cluster.repairable = false;
  cluster.break_down();
  const std::string cause = fault.get_future().get();
  CHECK(cause == "the workers failed 5 times in a row; the last time, no GPU was found");
  CHECK(engine->activity().recovering);
  for (Pending& each : open) CHECK(std::get<Failure>(each.last_event.get()).message == cause);
  CHECK(refusal() == Refusal::Reason::kUnavailable);
}

bool eventually(const std::function<bool()>& condition) {
  for (int tries = 0; tries < 10'000 && !condition(); ++tries) std::this_thread::sleep_for(1ms);
  return condition();
}

TEST_CASE_FIXTURE(Server, "the engine is stuck while a step or its own thread hangs") {
  engine.emplace(cluster, EngineOptions{.vocabulary = toy_vocabulary(), .stuck_after = 100ms});
  const auto is_stuck = [&] { return engine->activity().stuck; };
  Pending held = submit();
  CHECK(eventually(is_stuck));
  cluster.release();
  held.last_event.get();

  const auto moves_on = [&] {
    cluster.wake();
    return !is_stuck();
  };
  CHECK(eventually(moves_on));
  std::promise<void> unblock;
  engine->submit({.prompt = {1}, .max_tokens = 1},
                 [gate = unblock.get_future().share()](const Event&) { gate.wait(); });
  CHECK(eventually([&] { return !moves_on(); }));
  unblock.set_value();
  CHECK(eventually(moves_on));
}

TEST_CASE_FIXTURE(Server, "destroying the engine fails what is open, without waiting for the step") {
  Pending open = submit();
  engine.reset();
  CHECK(std::holds_alternative<Failure>(open.last_event.get()));
}

}  // namespace
}  // namespace tandem::engine
