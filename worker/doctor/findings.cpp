#include "worker/doctor/findings.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/driver.hpp"

namespace tandem::worker::doctor {
namespace {

constexpr int kVolta = 70;
constexpr unsigned kFullWidth = 16;
constexpr unsigned kVoltaPcieGeneration = 3;
constexpr unsigned kHotCelsius = 80;
/// More than the doctor's own CUDA context takes.
constexpr std::size_t kForeignBytes = std::size_t{1} << 30U;
/// Peer-to-peer that takes this many times as long as host memory points to a fault in the host.
constexpr double kFarSlower = 3;

double gibibytes(std::size_t bytes) { return static_cast<double>(bytes) / (1U << 30U); }

bool share_a_card(std::span<const Card> ranks) {
  return std::ranges::any_of(ranks,
                             [&](const Card& card) { return std::ranges::count(ranks, card.index, &Card::index) > 1; });
}

Finding judge_memory(const std::string& subject, const Card& card) {
  Finding finding{.subject = subject,
                  .fact = fmt::format("{}, sm_{}, {:.1f} of {:.1f} GiB free", card.name.data(), card.compute_capability,
                                      gibibytes(card.free_bytes), gibibytes(card.total_bytes))};
  if (card.total_bytes - card.free_bytes > kForeignBytes) {
    finding.verdict = Verdict::kWarning;
    finding.advice = "Other programs hold memory that the context could use; nvidia-smi lists them.";
  }
  return finding;
}

void judge_health(const std::string& subject, const nvml::Health& health, std::vector<Finding>& findings) {
  const auto add = [&](Verdict verdict, std::string fact, std::string advice) {
    findings.push_back({verdict, subject, std::move(fact), std::move(advice)});
  };
  const std::uint64_t throttling = health.throttling.value_or(0);
  if ((throttling & nvml::kHeat.bits) != 0 || health.celsius >= kHotCelsius) {
    add(Verdict::kWarning, fmt::format("{} C, which slows it down", health.celsius.value_or(0)),
        "Give it more air. A server card has no fan of its own.");
  } else if ((throttling & nvml::kHardware.bits) != 0) {
    add(Verdict::kWarning, "the board holds its clocks down", "Check its power cables and the power supply.");
  } else if (health.celsius) {
    add(Verdict::kFine, fmt::format("{} C, not throttled", *health.celsius), "");
  }
  if (health.limit_milliwatts && health.limit_milliwatts < health.default_limit_milliwatts) {
    const unsigned watts = *health.default_limit_milliwatts / 1000;
    add(Verdict::kWarning, fmt::format("limited to {} of {} W", *health.limit_milliwatts / 1000, watts),
        fmt::format("That slows prefill. If it is not meant: nvidia-smi --power-limit={}", watts));
  }
  if (health.uncorrected_errors > 0U) {
    add(Verdict::kFailure, fmt::format("{} uncorrected memory errors", *health.uncorrected_errors),
        "Reboot, so that the bad pages are retired. If errors come back, replace the card.");
  }
}

std::optional<Finding> judge_bus(const std::string& subject, const nvml::Bus& bus) {
  if (!bus.pcie_generation || !bus.pcie_lanes) return std::nullopt;
  Finding finding{
      .subject = subject,
      .fact = fmt::format("PCIe {}.0 x{}, {}", *bus.pcie_generation, *bus.pcie_lanes,
                          bus.active_nvlinks > 0 ? fmt::format("{} NVLinks", bus.active_nvlinks) : "no NVLink")};
  if (*bus.pcie_lanes >= kFullWidth && *bus.pcie_generation >= kVoltaPcieGeneration) return finding;
  finding.verdict = Verdict::kWarning;
  finding.advice = fmt::format("That slows {}. Use an x16 slot, and check its width and generation in the BIOS.",
                               bus.active_nvlinks > 0 ? "loading and the cache's host tier" : "prefill");
  return finding;
}

std::string advice_for_failed(const std::string& route) {
  if (route == "host") return "Check the limit on locked memory (ulimit -l), and the kernel's log for Xid errors.";
  if (route == "nccl") return "Only --collective nccl needs it. NCCL_DEBUG=WARN shows the cause.";
  return "Tandem falls back on host memory, which is slower. For peer-to-peer over PCIe, put the cards on one CPU, and "
         "turn off the IOMMU (VT-d, AMD-Vi) and ACS in the BIOS.";
}

}  // namespace

Finding judge_driver(const std::string& version) {
  const std::string advice = fmt::format("Install {} or later; for a V100, no later than {}.",
                                         kFirstDriverWithSmallGraphs, kLastDriverForVolta);
  if (driver_branch(version) < kFirstDriverForCuda12) {
    return {Verdict::kFailure, "driver", version + ", which is too old for CUDA 12", advice};
  }
  if (!has_large_graphs(version)) return {Verdict::kFine, "driver", version};
  return {Verdict::kWarning, "driver", version + ", whose CUDA graphs take much memory, so few can be kept", advice};
}

Finding judge_self_check(const std::string& subject, const SelfCheck& check) {
  if (check.replacements.front() != 0) {
    return {Verdict::kWarning, subject, fmt::format("self-check: {}", check.replacements.data()), kMiscomputingAdvice};
  }
  return {Verdict::kFine, subject,
          fmt::format("self-check: {} ops agree with the CPU within {:.2f}%", check.ops, 100 * check.largest_error)};
}

std::vector<Finding> judge_cards(std::span<const Card> ranks) {
  std::vector<Finding> findings;
  std::set<int> seen;
  std::set<std::string> models;
  for (const Card& card : ranks) {
    if (!seen.insert(card.index).second) continue;
    models.insert(card.name.data());
    const std::string subject = fmt::format("GPU {}", card.index);
    findings.push_back(judge_memory(subject, card));
    judge_health(subject, card.health, findings);
    if (const auto bus = judge_bus(subject, card.bus)) findings.push_back(*bus);
  }
  if (ranks.size() == 1) {
    findings.push_back({Verdict::kWarning, "cards", "only one, so Tandem runs one rank",
                        "If there are two, check CUDA_VISIBLE_DEVICES and what nvidia-smi lists."});
  }
  if (models.size() > 1) {
    findings.push_back({Verdict::kWarning, "cards", "they differ, so the slower and smaller one sets the limits",
                        "Choose two of a kind with --devices."});
  }
  return findings;
}

Finding judge_code(const Code& code, std::span<const Card> ranks) {
  if (code.architectures.contains(kVolta)) return {Verdict::kFine, code.subject, "has sm_70: " + code.origin};
  const bool has_volta = std::ranges::count(ranks, kVolta, &Card::compute_capability) > 0;
  if (!has_volta && !ranks.empty())
    return {Verdict::kFine, code.subject, "no sm_70, and no need of it: " + code.origin};
  return {has_volta && code.essential ? Verdict::kFailure : Verdict::kWarning, code.subject, "no sm_70: " + code.origin,
          code.remedy};
}

std::vector<Finding> judge_routes(std::span<const Route> routes, std::span<const Card> ranks) {
  const auto works = [](const Route& route) { return route.failure.empty(); };
  const auto host = std::ranges::find(routes, "host", &Route::name);
  const bool timed_fairly = !share_a_card(ranks);
  std::vector<Finding> findings;
  for (const Route& route : routes) {
    if (!works(route)) {
      const Verdict verdict = std::ranges::any_of(routes, works) ? Verdict::kWarning : Verdict::kFailure;
      findings.push_back({verdict, route.name, route.failure, advice_for_failed(route.name)});
      continue;
    }
    Finding& finding = findings.emplace_back(Verdict::kFine, route.name);
    finding.fact =
        fmt::format("data arrives intact; {:.0f} us for an exchange, {:.1f} GB/s each way{}", route.latency_us,
                    route.gigabytes_per_second, timed_fairly ? "" : " (taking turns on one card)");
    if (route.name == "mailbox" && timed_fairly && host != routes.end() && works(*host) &&
        (route.latency_us > kFarSlower * host->latency_us ||
         kFarSlower * route.gigabytes_per_second < host->gigabytes_per_second)) {
      finding.verdict = Verdict::kWarning;
      finding.advice = "Peer-to-peer crawls. " + advice_for_failed(route.name);
    }
  }
  return findings;
}

std::string to_text(const Finding& finding) {
  constexpr std::array kWords{"ok", "warning", "FAILED"};
  std::string text =
      fmt::format("{:<8} {:<8} {}\n", kWords[static_cast<int>(finding.verdict)], finding.subject, finding.fact);
  if (!finding.advice.empty()) text += fmt::format("{:<17} {}\n", "", finding.advice);
  return text;
}

}  // namespace tandem::worker::doctor
