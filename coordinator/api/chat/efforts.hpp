// The names that clients and flags have for a reasoning effort.
#pragma once

#include <string>
#include <string_view>

#include "common/ascii.hpp"
#include "coordinator/text/conversation.hpp"

namespace tandem::api {

inline constexpr std::string_view kEffortNames = "none, minimal, low, medium, high, xhigh or max";

/// Returns whether the name is known. "high" is what several clients send by default, so it is not the slowest effort.
inline bool apply_effort(std::string_view spelling, TemplateOptions& options) {
  std::string name = to_lower(spelling);
  std::erase_if(name, [](char c) { return c == '-' || c == '_' || c == ' '; });
  if (name == "none" || name == "off" || name == "disable" || name == "disabled") {
    options.enable_thinking = false;
  } else if (name == "minimal" || name == "min" || name == "low") {
    options.reasoning_effort = ReasoningEffort::kLow;
  } else if (name == "medium" || name == "high") {
    options.reasoning_effort = ReasoningEffort::kMedium;
  } else if (name == "xhigh" || name == "extrahigh" || name == "max" || name == "maximum" || name == "ultra") {
    options.reasoning_effort = ReasoningEffort::kXhigh;
  } else {
    return false;
  }
  return true;
}

inline std::string_view effort_name(ReasoningEffort effort) {
  if (effort == ReasoningEffort::kLow) return "low";
  return effort == ReasoningEffort::kMedium ? "medium" : "xhigh";
}

/// The name of what the server's flags ask for. Empty if they leave it to the template.
inline std::string_view default_effort(const TemplateOptions& options) {
  if (options.enable_thinking == false) return "none";
  return options.reasoning_effort ? effort_name(*options.reasoning_effort) : "";
}

}  // namespace tandem::api
