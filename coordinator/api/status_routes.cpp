#include "coordinator/api/status_routes.hpp"

#include "common/limits.hpp"
#include "coordinator/api/errors.hpp"

namespace tandem::api {
namespace {

Json memory_plan(const cluster::MemoryPlan& plan) {
  Json ranks = Json::array();
  for (const cluster::RankMemory& rank : plan.ranks) {
    ranks.push_back({{"device", rank.device_name},
                     {"free_bytes", rank.free},
                     {"weight_bytes", rank.weights},
                     {"scratch_bytes", rank.scratch},
                     {"slot_bytes", rank.slots},
                     {"kv_bytes", rank.kv},
                     {"used_bytes", rank.used}});
  }
  return {{"max_context", plan.max_context},
          {"kv_capacity", plan.pages * kPageTokens},
          {"max_concurrency", plan.slots},
          {"prefill_chunk", plan.prefill_chunk},
          {"ranks", std::move(ranks)}};
}

}  // namespace

http::Response health(const ServedModel& model) {
  if (!model.engine.accepting()) return error_response({.status = 503, .message = "the server is stopping"});
  return {.body = to_text({{"status", "ok"}})};
}

Json status(const ServedModel& model) {
  Json workers = Json::array();
  for (const cluster::WorkerStatus& worker : model.cluster.workers) {
    workers.push_back({{"rank", worker.rank}, {"pid", worker.pid}, {"metrics_url", worker.metrics_url}});
  }
  return {{"model", model.id},
          {"chat_template", model.chat_template.name()},
          {"memory", memory_plan(model.cluster.memory)},
          {"collective", model.cluster.collective},
          {"kernels", model.cluster.kernels},
          {"workers", std::move(workers)}};
}

}  // namespace tandem::api
