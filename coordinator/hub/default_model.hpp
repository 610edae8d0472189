// The model that is served when none is named.
#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace tandem::hub {

inline constexpr const char* kSmallModel = "unsloth/Qwen3.5-0.8B-GGUF:Q8_0";

struct DefaultModel {
  std::string id;
  std::string reason;  ///< For the log.
};

/// The best 27B file that leaves room for a useful context, and otherwise the 0.8B. `gpu_bytes` is the free memory that
/// each rank has to itself, and is empty on the CPU.
DefaultModel default_model(std::span<const std::uint64_t> gpu_bytes);

}  // namespace tandem::hub
