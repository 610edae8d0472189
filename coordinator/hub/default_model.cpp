#include "coordinator/hub/default_model.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "coordinator/hub/terminal.hpp"

namespace tandem::hub {
namespace {

/// Sizes are in GB. The files are not at hand before the choice, so they follow from the published sizes.
struct Candidate {
  const char* id;
  const char* summary;
  double weights;  ///< On all GPUs together. Low-bit ones are compact, and their embedding is in host memory.
  double working;  ///< On each: the CUDA context, scratch, recurrent state and the least KV that is worth having.

  [[nodiscard]] std::uint64_t bytes_on_each(std::size_t ranks) const {
    return static_cast<std::uint64_t>(1e9 * (weights / static_cast<double>(ranks) + working));
  }
};

/// Best first. The GSQ files keep 16,384 tokens of int8 KV, and the last one 4,096.
constexpr std::array<Candidate, 6> kCandidates{{
    {"lmstudio-community/Qwen3.8-27B-GGUF:Q4_K_M", "the 27B at about 5 bits a weight", 16.9, 3.0},
    {"ISTA-DASLab/Qwen3.8-27B-GSQ-RCO-GGUF:IQ3_S", "the 27B at 3.5 bits a weight", 11.9, 2.4},
    {"ISTA-DASLab/Qwen3.8-27B-GSQ-RCO-GGUF:IQ3_XXS", "the 27B at 3 bits a weight", 10.3, 2.4},
    {"ISTA-DASLab/Qwen3.8-27B-GSQ-RCO-GGUF:IQ2_S", "the 27B at 2.75 bits a weight", 9.5, 2.4},
    {"ISTA-DASLab/Qwen3.8-27B-GSQ-RCO-GGUF:IQ2_XS", "the 27B at 2.5 bits a weight", 8.7, 2.4},
    {"prism-ml/Ternary-Bonsai-2-27B-gguf:PTQ1_0", "PrismML's ternary version of the 27B, at 1.75 bits a weight", 5.7,
     1.7},
}};

}  // namespace

DefaultModel default_model(std::span<const std::uint64_t> gpu_bytes) {
  if (gpu_bytes.empty()) return {kSmallModel, "the 27B would be very slow without a GPU"};
  const std::size_t ranks = gpu_bytes.size();
  const std::uint64_t free = std::ranges::min(gpu_bytes);
  const std::string room = fmt::format("the {} that {} has", format_bytes(free), ranks == 1 ? "the GPU" : "each GPU");
  const auto best =
      std::ranges::find_if(kCandidates, [&](const Candidate& each) { return each.bytes_on_each(ranks) <= free; });
  if (best == kCandidates.begin()) return {best->id, fmt::format("it is {}, which fits {}", best->summary, room)};

  const Candidate& better = *(best - 1);
  const std::string need = fmt::format("{} would need {}", better.id, format_bytes(better.bytes_on_each(ranks)));
  if (best == kCandidates.end()) return {kSmallModel, fmt::format("no 27B fits {}; {}", room, need)};
  return {best->id, fmt::format("it is {}, the best that fits {}; {}", best->summary, room, need)};
}

}  // namespace tandem::hub
