#include "coordinator/cli/commands/summary.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>

namespace tandem::cli {
namespace {

std::string describe_ranks(const std::vector<cluster::RankMemory>& ranks) {
  const std::string& first = ranks.front().device_name;
  if (std::ranges::count(ranks, first, &cluster::RankMemory::device_name) == std::ssize(ranks)) {
    return fmt::format("{} on {}", ranks.size(), first);
  }
  std::string names;
  for (const cluster::RankMemory& rank : ranks) names += (names.empty() ? "" : ", ") + rank.device_name;
  return fmt::format("{} on {}", ranks.size(), names);
}

}  // namespace

void log_summary(const ServeOptions& options, const std::string& model, const cluster::ClusterStatus& cluster,
                 const std::string& url) {
  const cluster::MemoryPlan& plan = cluster.memory;
  spdlog::info("Model    {}", model);
  spdlog::info("Ranks    {}", describe_ranks(plan.ranks));
  spdlog::info("Link     {}", plan.ranks.size() > 1 ? cluster.collective : "none");
  spdlog::info("Context  {} tokens, {} KV, {} {} at once", plan.max_context, name_of(options.cluster.model.kv_type),
               plan.slots, plan.slots == 1 ? "request" : "requests");
  spdlog::info("Panel    {}/", url);
  spdlog::info("Ready at {}/v1, with {} API key", url, options.api_key.empty() ? "no" : "an");
}

}  // namespace tandem::cli
