#include "coordinator/cluster/form_gains.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <map>
#include <sstream>

namespace tandem::cluster {
namespace {

/// What expanding a type must save to be worth its memory. The second keeps noise from deciding for a tiny model.
constexpr double kLeastShareGained = 0.03;
constexpr double kLeastMsGained = 0.02;
constexpr double kPicosecondsInMs = 1e9;

/// Such as "IQ2_S 0.8300 IQ3_S 0.0000".
std::string gains_to_text(const plan::Gains& gains) {
  std::string text;
  for (const auto& [type, gain] : gains) text += fmt::format("{}{} {:.4f}", text.empty() ? "" : " ", type, gain);
  return text;
}

plan::Gains gains_from_text(const std::string& text) {
  plan::Gains gains;
  std::istringstream words(text);
  std::string type;
  for (double gain = 0; words >> type >> gain;) gains[type] = gain;
  return gains;
}

plan::Gains gains_of(const std::vector<proto::FormTimes>& ranks) {
  std::map<std::string, proto::FormTime> slowest;  // A round waits for its slowest rank.
  for (const proto::FormTimes& rank : ranks) {
    for (const proto::FormTime& time : rank.types) {
      proto::FormTime& most = slowest.try_emplace(time.type, time).first->second;
      most.compact = std::max(most.compact, time.compact);
      most.expanded = std::max(most.expanded, time.expanded);
    }
  }
  plan::Gains gains;
  for (const auto& [type, time] : slowest) {
    spdlog::info("  {}: {:.2f} ms a round compact, {:.2f} ms expanded", type, time.compact, time.expanded);
    const double saved = time.compact - time.expanded;
    const bool is_faster = saved >= std::max(kLeastShareGained * time.compact, kLeastMsGained);
    gains[type] = is_faster ? saved * kPicosecondsInMs / static_cast<double>(time.weights) : 0;
  }
  return gains;
}

}  // namespace

plan::Gains find_form_gains(const proto::Footprint& footprint, const StartCache& cache, const TimeForms& time) {
  plan::Gains cached = gains_from_text(cache.read().value_or(""));
  const auto is_cached = [&](const auto& entry) { return cached.contains(entry.first); };
  if (std::ranges::all_of(plan::assume_gains(footprint), is_cached)) return cached;

  spdlog::info("Timing low-bit weights compact and expanded, once for this card, build and model");
  const std::string text = gains_to_text(gains_of(time()));
  cache.write(text);
  return gains_from_text(text);  // Rounded as the next start will read them, so that it makes the same plan.
}

}  // namespace tandem::cluster
