// What the coordinator and the workers say to each other. Every command goes to all ranks, and each answers once.
#pragma once

#include <cstdint>
#include <string>
#include <variant>

#include "proto/pages.hpp"
#include "proto/startup.hpp"
#include "proto/step.hpp"

namespace tandem::proto {

/// Answers any command that could not be carried out. The worker then exits.
struct Failure {
  std::string message;
  bool of_link = false;  ///< It was a LinkError.
};

using CommandBody = std::variant<Measure, Load, Check, Configure, Open, Prefill, Round, Snapshot, Restore, Repage, Copy,
                                 Await, Ping, TimeForms>;

struct Command {
  std::uint64_t step = 0;  ///< Counts from 1 without gaps.
  CommandBody body;
};

struct Reply {
  std::uint64_t step = 0;  ///< Of the command it answers; 0 for Hello.
  std::variant<Hello, Footprint, Progress, Ready, StepResult, Failure, Checked, FormTimes> body;
};

}  // namespace tandem::proto
