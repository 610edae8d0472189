// Runs requests on a cluster, from a thread of its own. When the workers fail it restarts them, and the requests go on.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "coordinator/cluster/cluster.hpp"
#include "coordinator/engine/activity.hpp"
#include "coordinator/engine/draft/speculation.hpp"
#include "coordinator/engine/request.hpp"
#include "coordinator/engine/vocabulary.hpp"

namespace tandem::engine {

struct EngineOptions {
  Vocabulary vocabulary;
  Speculation speculation;
  int max_pending_requests = 64;  ///< Beyond those that the slots can hold.
  /// With no request for this long, the workers are stopped until the next one. 0 is never.
  std::chrono::duration<double> sleep_after{0};
  /// Without progress for this long, or longer in a large step, Activity::stuck is set.
  std::chrono::milliseconds stuck_after{10'000};
  /// Runs once, on the engine's thread, after a crash loop or a changed model has failed every open request. The engine
  /// serves no more, so the server should exit with 1. The cause is already logged.
  std::function<void(const std::string& cause)> on_fault;
};

/// Any thread may call any function.
class Engine {
 public:
  /// The cluster must outlive the engine.
  Engine(cluster::Cluster& cluster, EngineOptions options);
  /// Fails the requests that are still open, without waiting for the step under way.
  ~Engine();

  /// Throws Refusal. Events may reach `sink` before this returns.
  RequestId submit(Request request, EventSink sink);
  /// Frees what the request holds and drops its sink, soon; a few events may still arrive. Unknown ids are ignored.
  void cancel(RequestId id);

  /// False after a crash loop and once drain() has been called. During a restart, requests are accepted and wait.
  [[nodiscard]] bool accepting() const;
  [[nodiscard]] Activity activity() const;
  /// Refuses new requests from now on, and waits at most `patience` for the open ones. Returns whether none is left.
  bool drain(std::chrono::milliseconds patience);
  /// Fails the open requests, writes what the cache folder lacks, and waits at most `patience` for that. Returns
  /// whether it is done.
  bool save_cache(std::chrono::milliseconds patience);

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace tandem::engine
