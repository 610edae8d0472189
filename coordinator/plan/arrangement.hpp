// What leaves the GPU when its memory is short, and which low-bit matrices are expanded when it is not.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "proto/startup.hpp"

namespace tandem::plan {

enum class LowBit : std::uint8_t { kAuto, kCompact, kExpanded };
/// As --low-bit has them.
inline constexpr std::array<std::string_view, 3> kLowBitNames{"auto", "compact", "expanded"};

/// What the flags force.
struct ArrangementOptions {
  LowBit low_bit = LowBit::kAuto;
  bool embedding_on_host = false;  ///< --embedding-host
  bool tower_on_host = false;      ///< --vision-residency overlay
};

/// By type, the picoseconds that the expanded form saves a round on each weight. 0 where it is no faster.
using Gains = std::map<std::string, double>;
/// Called only if there is room to expand something, since the first time takes seconds.
using FindGains = std::function<Gains()>;

/// Whether ranks of these costs, by rank, fit their cards.
using Fits = std::function<bool(const std::vector<proto::Footprint>&)>;

struct Arranged {
  proto::Arrangement choice{};
  std::vector<std::string> notes{};  ///< What was done and why, for the log.
};

/// The embedding table and then the vision tower go to host memory until `holds_context`. The scratch, which costs a
/// prefill more, shrinks only if the ranks do not reach `holds_least` even so. What `holds_context` leaves over goes to
/// the matrices that gain most for their growth.
Arranged arrange(const ArrangementOptions& options, const std::vector<proto::Footprint>& footprints,
                 const Fits& holds_context, const Fits& holds_least, const FindGains& find_gains);

/// The ranks' costs under `choice`, with what it moves taken from the free host memory.
std::vector<proto::Footprint> costs_under(const proto::Arrangement& choice,
                                          const std::vector<proto::Footprint>& footprints);

/// For cards that cannot be timed: every type gains alike.
Gains assume_gains(const proto::Footprint& footprint);

/// Such as "340 MiB" or "1.20 GiB".
std::string format_bytes(std::uint64_t bytes);

}  // namespace tandem::plan
