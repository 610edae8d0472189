#include "coordinator/cluster/self_check.hpp"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <chrono>

#include "coordinator/cluster/launch_tuning.hpp"

namespace tandem::cluster {
namespace {

/// Returns whether some rank has checked other routes than those that all must now take.
bool merge(const std::vector<proto::Checked>& answers, SelfCheck& check) {
  for (std::size_t rank = 0; rank < answers.size(); ++rank) {
    for (const std::string& route : answers[rank].avoided_routes) {
      if (std::ranges::count(check.avoided_routes, route) == 0) check.avoided_routes.push_back(route);
    }
    for (const std::string& replacement : answers[rank].replacements) {
      spdlog::warn("Self-check: {}", check.replacements.emplace_back(fmt::format("on rank {}, {}", rank, replacement)));
    }
  }
  return std::ranges::any_of(answers, [&](const proto::Checked& answer) {
    return answer.avoided_routes.size() != check.avoided_routes.size();
  });
}

}  // namespace

StartKey self_check_key(const ClusterOptions& options) {
  StartKey key = launch_key(options, options.kernels);
  for (const plan::Device& card : options.placement.devices) key.cards += ", " + card.uuid;
  key.cards += ", driver " + options.placement.driver;
  const proto::Measure& model = options.model;
  key.model += fmt::format(", {} KV, drafter {} from '{}'{}, {} bits", name_of(model.kv_type),
                           static_cast<int>(model.drafter.kind), model.drafter.path,
                           model.drafter.as_stored ? " as stored" : "", model.quantize_bits);
  return key;
}

SelfCheck run_self_check(const std::string& mode, const StartCache& cache, const AskRanks& ask) {
  if (mode == "off") return {.summary = "turned off"};
  if (const std::optional<std::string> cached = mode == "always" ? std::nullopt : cache.read()) {
    spdlog::info("Self-check: {}, as cached", *cached);
    return {.summary = *cached};
  }
  spdlog::info("Checking the kernels against the CPU, once for these cards, driver, build and model");
  const auto start = std::chrono::steady_clock::now();
  cache.erase();  // An earlier pass must not outlive a failure.
  SelfCheck check;
  std::vector<proto::Checked> answers = ask({});
  while (merge(answers, check)) answers = ask({check.avoided_routes});
  const proto::Checked& worst = *std::ranges::max_element(answers, {}, &proto::Checked::largest_error);
  check.summary = fmt::format("{} ops agree with the CPU within {:.2f}%", worst.ops, 100 * worst.largest_error);
  spdlog::info("Self-check: {}; it took {:.1f} s", check.summary,
               std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  if (check.avoided_routes.empty()) {
    cache.write(check.summary);
  } else {
    spdlog::warn("All ranks run without {}, which is slower; please send us the page from `tandem bench --report FILE`",
                 fmt::join(check.avoided_routes, " and "));
  }
  return check;
}

}  // namespace tandem::cluster
