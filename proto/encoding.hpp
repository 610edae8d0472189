// Messages as MessagePack: [version, step, index of the body's type, the body's fields in order].
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "proto/messages.hpp"

namespace tandem::proto {

/// Raise it with any change to messages.hpp.
inline constexpr int kVersion = 8;

/// Floats keep their bits, infinities and NaN included.
std::string encode(const Command& command);
std::string encode(const Reply& reply);

/// These throw Error for another version or a damaged message.
Command decode_command(std::string_view bytes);
Reply decode_reply(std::string_view bytes);

/// For StepResult::digest: a hash of the drafts and the sampled token ids.
std::uint64_t digest(const std::vector<SequenceResult>& sequences);

}  // namespace tandem::proto
