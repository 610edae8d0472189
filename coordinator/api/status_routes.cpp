#include "coordinator/api/status_routes.hpp"

#include <array>

#include "common/limits.hpp"
#include "coordinator/api/chat/efforts.hpp"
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
          {"cache_bytes",
           {{"gpu", plan.prefix_reuse ? plan.pages * plan.page_bytes : 0},
            {"host", plan.host_pages * plan.page_bytes},
            {"disk", plan.disk_pages * plan.page_bytes}}},
          {"kvmem_window", plan.window.pages * kPageTokens},
          {"embedding_on_host", plan.arrangement.embedding_on_host},
          {"tower_on_host", plan.arrangement.tower_on_host},
          {"expanded_matrices", plan.arrangement.expanded.size()},
          {"ranks", std::move(ranks)}};
}

Json progress(const std::vector<engine::RequestProgress>& requests) {
  constexpr std::array kPhases{"queued", "reading", "writing", "swapped"};
  Json list = Json::array();
  for (const engine::RequestProgress& request : requests) {
    list.push_back({{"id", request.id},
                    {"phase", kPhases.at(static_cast<std::size_t>(request.phase))},
                    {"prompt_tokens", request.prompt_tokens},
                    {"prompt_tokens_done", request.prompt_tokens_done},
                    {"cached_tokens", request.cached_tokens},
                    {"completion_tokens", request.completion_tokens}});
  }
  return list;
}

}  // namespace

http::Response health(const ServedModel& model) {
  if (!model.engine.accepting()) return error_response({.status = 503, .message = "the server is stopping"});
  const engine::Activity activity = model.engine.activity();
  if (activity.recovering) return error_response({.status = 503, .message = "the workers are restarting"});
  if (activity.stuck) return error_response({.status = 503, .message = "the engine has stopped making progress"});
  return {.body = to_text({{"status", "ok"}})};
}

Json props(const ServedModel& model) {
  const SamplingSettings sampling = model.defaults.sampling.over(model.defaults.presets.thinking);
  const Json params = {{"n_predict", model.defaults.max_tokens.value_or(-1)},
                       {"temperature", sampling.temperature},
                       {"top_k", sampling.top_k},
                       {"top_p", sampling.top_p},
                       {"min_p", sampling.min_p},
                       {"repeat_penalty", sampling.repetition_penalty},
                       {"presence_penalty", sampling.presence_penalty},
                       {"frequency_penalty", sampling.frequency_penalty}};
  return {{"default_generation_settings", {{"n_ctx", model.cluster.memory.max_context}, {"params", params}}},
          {"total_slots", model.cluster.memory.slots},
          {"model_alias", model.id},
          {"model_path", model.id},
          {"modalities", {{"vision", model.media != nullptr}, {"audio", false}}},
          {"chat_template_caps",
           {{"supports_tools", true},
            {"supports_tool_calls", true},
            {"supports_parallel_tool_calls", true},
            {"supports_system_role", true}}},
          {"build_info", "tandem " TANDEM_VERSION}};
}

Json status(const ServedModel& model) {
  const engine::Activity activity = model.engine.activity();
  const std::string effort(default_effort(model.defaults.template_options));
  Json workers = Json::array();
  for (const cluster::WorkerStatus& worker : activity.workers) {
    workers.push_back({{"rank", worker.rank}, {"pid", worker.pid}, {"metrics_url", worker.metrics_url}});
  }
  return {{"version", TANDEM_VERSION},
          {"model", model.id},
          {"model_bytes", model.cluster.model_bytes},
          {"chat_template", model.chat_template.name()},
          {"default_reasoning_effort", effort.empty() ? Json() : Json(effort)},
          {"vision", model.media != nullptr},
          {"memory", memory_plan(model.cluster.memory)},
          {"collective", activity.collective},
          {"kernels", model.cluster.kernels},
          {"workers", std::move(workers)},
          {"recovering", activity.recovering},
          {"sleeping", activity.asleep},
          {"requests", progress(activity.requests)},
          {"finished", model.finished->list()}};
}

}  // namespace tandem::api
