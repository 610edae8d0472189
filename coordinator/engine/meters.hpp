// The engine's Prometheus metrics. docs/operations.md lists them.
#pragma once

#include <chrono>
#include <memory>

#include "coordinator/engine/schedule/scheduler.hpp"

namespace tandem::engine {

class Meters {
 public:
  using Seconds = std::chrono::duration<double>;

  explicit Meters(const plan::MemoryPlan& plan);
  ~Meters();

  void observe(Scheduler& scheduler);
  void observe(const proto::CommandBody& command);
  void observe(const Event& event);
  void observe_queue_time(Seconds time);
  void observe_first_token(Seconds time);
  void count_cancellation();
  void count_restart();
  void set_asleep(bool asleep);

 private:
  struct Series;

  int pages_;
  double page_bytes_;
  bool has_window_;
  std::unique_ptr<Series> series_;
};

}  // namespace tandem::engine
