#include "coordinator/bench/report.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

namespace tandem::bench {
namespace {

using Json = nlohmann::ordered_json;

std::vector<std::string> devices_of(const Report& report) {
  std::vector<std::string> names(report.cluster.memory.ranks.size());
  std::ranges::transform(report.cluster.memory.ranks, names.begin(), &plan::RankMemory::device_name);
  return names;
}

std::string heading(const Report& report) {
  const cluster::ClusterStatus& status = report.cluster;
  const std::string& launch = status.launch_configuration;
  return fmt::format("Tandem {}, {}\nRanks: {}; kernels: {}{}; collective: {}\n", report.version, report.model,
                     fmt::join(devices_of(report), ", "), status.kernels, launch.empty() ? "" : " (" + launch + ")",
                     status.collective) +
         fmt::format("KV: {}; prefill chunk: {}; drafts: {}; temperature: {}\n", report.kv_dtype,
                     status.memory.prefill_chunk, report.plan.drafts, report.plan.sampling.temperature);
}

}  // namespace

std::string to_table(const Report& report) {
  return heading(report) + "\n" + measurements_table(report) + drafters_table(report);
}

std::string measurements_table(const Report& report) {
  std::string text =
      "|  Depth | Concurrency | Prefill tok/s | Round ms | Tokens a round | Acceptance | Decode tok/s |"
      "\n|-------:|------------:|--------------:|---------:|---------------:|-----------:|-------------:|\n";
  for (const Measurement& row : report.measurements) {
    const std::string acceptance = report.plan.drafts == 0 ? "-" : fmt::format("{:.0f}%", 100 * row.acceptance);
    text += fmt::format("| {:6} | {:11} | {:13.1f} | {:8.2f} | {:14.2f} | {:>10} | {:12.1f} |\n", row.depth,
                        row.concurrency, row.prefill_tokens_per_second, row.round_ms, row.tokens_per_round, acceptance,
                        row.decode_tokens_per_second);
  }
  if (report.synthetic && report.plan.drafts > 0) {
    text +=
        "\nRandom weights accept next to no drafts. A real model gains more tokens from rounds that take as long.\n";
  }
  return text;
}

std::string drafters_table(const Report& report) {
  if (report.drafters.empty()) return {};
  std::string text =
      "\nOne stream after a short prompt, without lookup:\n\n"
      "| Drafter | Text     | Tokens | Drafts a round | Tokens a round | Decode tok/s |\n"
      "|---------|----------|-------:|---------------:|---------------:|-------------:|\n";
  for (const DrafterScore& row : report.drafters) {
    text += fmt::format("| {:7} | {:8} | {:6} | {:14.2f} | {:14.2f} | {:12.1f} |\n", row.drafter, row.text, row.tokens,
                        row.drafts_per_round, row.tokens_per_round, row.decode_tokens_per_second);
  }
  return text;
}

std::string to_json(const Report& report) {
  Json drafters = Json::array();
  for (const DrafterScore& row : report.drafters) {
    drafters.push_back({{"drafter", row.drafter},
                        {"text", row.text},
                        {"tokens", row.tokens},
                        {"drafts_per_round", row.drafts_per_round},
                        {"tokens_per_round", row.tokens_per_round},
                        {"decode_tokens_per_second", row.decode_tokens_per_second}});
  }
  Json rows = Json::array();
  for (const Measurement& row : report.measurements) {
    rows.push_back({{"depth", row.depth},
                    {"concurrency", row.concurrency},
                    {"prefill_tokens_per_second", row.prefill_tokens_per_second},
                    {"round_ms", row.round_ms},
                    {"tokens_per_round", row.tokens_per_round},
                    {"acceptance", report.plan.drafts == 0 ? Json() : Json(row.acceptance)},
                    {"decode_tokens_per_second", row.decode_tokens_per_second}});
  }
  const Json whole{{"version", report.version},
                   {"model", report.model},
                   {"synthetic", report.synthetic},
                   {"devices", devices_of(report)},
                   {"kernels", report.cluster.kernels},
                   {"launch_configuration", report.cluster.launch_configuration},
                   {"collective", report.cluster.collective},
                   {"kv_dtype", report.kv_dtype},
                   {"prefill_chunk", report.cluster.memory.prefill_chunk},
                   {"draft_tokens", report.plan.drafts},
                   {"temperature", report.plan.sampling.temperature},
                   {"rounds", report.plan.rounds},
                   {"measurements", std::move(rows)},
                   {"drafters", std::move(drafters)}};
  return whole.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace tandem::bench
