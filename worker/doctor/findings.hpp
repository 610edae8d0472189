// What the doctor makes of the facts. Nothing here touches the machine.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "worker/device/nvml.hpp"

namespace tandem::worker::doctor {

enum class Verdict : std::uint8_t {
  kFine,
  kWarning,  ///< Tandem runs, but slower or with less than it could.
  kFailure,  ///< Tandem cannot run on the GPUs, or should not.
};

struct Finding {
  Verdict verdict = Verdict::kFine;
  std::string subject;
  std::string fact;
  std::string advice{};  ///< What to change.
};

/// Plain bytes, so that a child process can hand it over.
struct Card {
  int index = 0;
  std::array<char, 256> name{};
  int compute_capability = 0;
  std::size_t total_bytes = 0;
  std::size_t free_bytes = 0;
  nvml::Health health{};
  nvml::Bus bus{};
};

/// A file with GPU code.
struct Code {
  std::string subject;
  std::string origin;  ///< Its path.
  std::set<int> architectures;
  bool essential = true;
  std::string remedy;  ///< How to get one with code for Volta.
};

/// What came of exchanging checked sums over one route.
struct Route {
  std::string name;       ///< As for --collective.
  std::string failure{};  ///< Empty if it works.
  double latency_us = 0;
  double gigabytes_per_second = 0;
};

/// A self-check that passed, as plain bytes.
struct SelfCheck {
  int ops = 0;
  double largest_error = 0;
  std::array<char, 256> replacements{};  ///< As in proto::Checked.
};

inline constexpr const char* kMiscomputingAdvice =
    "Please send Tandem's developers the page from `tandem bench --report FILE`.";

Finding judge_driver(const std::string& version);
/// `ranks` are the cards that a server would take.
std::vector<Finding> judge_cards(std::span<const Card> ranks);
Finding judge_self_check(const std::string& subject, const SelfCheck& check);
Finding judge_code(const Code& code, std::span<const Card> ranks);
std::vector<Finding> judge_routes(std::span<const Route> routes, std::span<const Card> ranks);

/// One line, and another for the advice.
std::string to_text(const Finding& finding);

}  // namespace tandem::worker::doctor
