#include "coordinator/bench/owner_page.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>

#include "common/model/inventory.hpp"

namespace tandem::bench {
namespace {

struct Range {
  double least;
  double most;
};

/// Arithmetic for a 4-bit 27B with four drafts on two V100s, copied from scripts/project_v100.py.
struct Projection {
  const char* figure;
  int depth;
  int concurrency;
  double Measurement::* value;
  std::array<Range, 3> by_link;  ///< NVLink, peer access over PCIe, host memory.
};

constexpr auto kPrefill = &Measurement::prefill_tokens_per_second;
constexpr auto kRound = &Measurement::round_ms;
constexpr std::array<Projection, 5> kProjections{{
    {"Prefill of 4,096 tokens, tok/s", 4096, 1, kPrefill, {{{2520, 2990}, {2360, 2950}, {2200, 2900}}}},
    {"Prefill of 85,000 tokens, tok/s", 85000, 1, kPrefill, {{{1780, 2270}, {1700, 2250}, {1620, 2220}}}},
    {"Round at 4,096 tokens, ms", 4096, 1, kRound, {{{13.9, 17.2}, {14.7, 18.4}, {16.1, 20.8}}}},
    {"Round at 85,000 tokens, ms", 85000, 1, kRound, {{{16, 19.7}, {16.8, 20.8}, {18.2, 23.3}}}},
    {"Round of 8 streams at 4,096 tokens, ms", 4096, 8, kRound, {{{18.9, 25}, {23, 30}, {28, 37}}}},
}};

std::string or_unknown(const std::string& text) { return text.empty() ? "unknown" : text; }

std::string describe_peers(const plan::Device& card, const plan::Placement& placement) {
  std::set<std::string> peers;
  for (const plan::Device& other : placement.devices) {
    if (other.index == card.index) continue;
    const std::optional<int> nvlinks = card.nvlinks_to(other);
    peers.insert(fmt::format("GPU {}: {}", other.index,
                             !nvlinks        ? "no peer access"
                             : *nvlinks == 0 ? "peer access"
                                             : fmt::format("{} NVLinks", *nvlinks)));
  }
  return peers.empty() ? "-" : fmt::to_string(fmt::join(peers, "; "));
}

std::string cards_section(const plan::Placement& placement) {
  if (placement.on_cpu()) return "## Cards\n\nNone: the ranks ran on the CPU.\n";
  std::string text = fmt::format(
      "## Cards\n\nDriver: {}\n\n| Rank | GPU | Model | Architecture | MiB free | PCIe | Links "
      "|\n|---|---|---|---|---|---|---|\n",
      or_unknown(placement.driver));
  for (int rank = 0; const plan::Device& card : placement.devices) {
    text +=
        fmt::format("| {} | {} | {} | sm_{} | {} of {} | {} | {} |\n", rank++, card.index, card.name,
                    card.compute_capability, card.free_bytes / plan::kMib, card.total_bytes / plan::kMib,
                    card.pcie_lanes == 0 ? "unknown" : fmt::format("{}.0 x{}", card.pcie_generation, card.pcie_lanes),
                    describe_peers(card, placement));
  }
  return text;
}

std::string start_section(const Report& report) {
  const cluster::ClusterStatus& status = report.cluster;
  std::string text = "## Checks and choices\n\n";
  const auto add = [&](const char* subject, const std::string& fact) {
    if (!fact.empty()) text += fmt::format("- {}: {}\n", subject, without_paths(fact));
  };
  add("Link", status.collective);
  add("Link probe", status.probe);
  add("Self-check", status.self_check.summary);
  for (const std::string& replacement : status.self_check.replacements) add("Replaced", replacement);
  add("Kernels", status.kernels);
  add("Launch configuration", status.launch_configuration);
  add("Routes avoided as slower", fmt::to_string(fmt::join(status.slower_routes, ", ")));
  if (const proto::GraphRoom& room = status.graphs; room.round_bytes > 0) {
    add("CUDA graphs",
        fmt::format("{} KiB a round, within {} MiB; {} MiB spare after the warm-up", room.round_bytes >> 10U,
                    room.graph_bytes / plan::kMib, room.spare_bytes / plan::kMib));
  }
  add("Memory", fmt::format("{} tokens of {} KV, prefill chunks of {}; rank 0 uses {} MiB", status.memory.max_context,
                            report.kv_dtype, status.memory.prefill_chunk, status.memory.ranks.at(0).used / plan::kMib));
  return text;
}

std::string serving_section(const Report& report) {
  std::string text = fmt::format("## Serving\n\nWith {} drafts a round, at temperature {}.\n\n{}", report.plan.drafts,
                                 report.plan.sampling.temperature, measurements_table(report));
  text +=
      "\nThe last three columns below are projections, not measurements. They are for a 4-bit 27B with 4 drafts on two "
      "V100s.\n\n"
      "| | Measured here | NVLink | PCIe peer access | Host memory |\n|---|---:|---:|---:|---:|\n";
  for (const Projection& projection : kProjections) {
    const auto row = std::ranges::find_if(report.measurements, [&](const Measurement& each) {
      return each.depth == projection.depth && each.concurrency == projection.concurrency;
    });
    text += fmt::format("| {} | {} |", projection.figure,
                        row == report.measurements.end() ? "-" : fmt::format("{:.1f}", *row.*projection.value));
    for (const Range& range : projection.by_link) text += fmt::format(" {} to {} |", range.least, range.most);
    text += '\n';
  }
  return text + drafters_table(report);
}

}  // namespace

std::string describe_shape(const ModelFile& file, int quantize_bits) {
  const ModelConfig& config = file.config();
  std::set<std::string_view> types;
  for (const TypeUse& use : count_types(file, quantize_bits, /*with_drafter=*/true))
    types.insert(block_info(use.loaded).name);
  const auto [experts, chosen] = config.experts;
  const std::string mlp = experts > 0 ? fmt::format("{} of {} experts of", chosen, experts) : "MLP";
  return fmt::format("{} layers, hidden size {}, {} size {}; weights in {}", config.layers.size(), config.hidden_size,
                     mlp, config.mlp_size, fmt::join(types, ", "));
}

std::string without_paths(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::string_view word = text.substr(0, std::max<std::size_t>(1, text.find_first_of(" \n")));
    const std::size_t slash = word.find('/');
    const bool is_rate = slash != std::string_view::npos && word.substr(0, slash).ends_with("B") &&
                         word.substr(slash, word.find_last_not_of(",.;:)") + 1 - slash) == "/s";
    result += slash == std::string_view::npos || is_rate ? word : "[path]";
    text.remove_prefix(word.size());
  }
  return result;
}

std::string to_markdown(const OwnerPage& page) {
  std::vector<std::string> sections{
      fmt::format("# Tandem {} benchmark report\n\nModel: {}\n", page.version, page.model),
      cards_section(page.placement)};
  if (page.report) {
    sections.push_back(start_section(*page.report));
    sections.push_back(serving_section(*page.report));
  } else {
    sections.push_back(fmt::format("## Failure\n\n```\n{}\n```\n", without_paths(page.failure)));
  }
  if (!page.placement.on_cpu()) {
    sections.push_back(page.op_rates.empty() ? "## Ops\n\ntandem-bench-ops is missing or did not finish.\n"
                                             : fmt::format("## Ops\n\n```\n{}```\n", page.op_rates));
  }
  return fmt::to_string(fmt::join(sections, "\n"));
}

}  // namespace tandem::bench
