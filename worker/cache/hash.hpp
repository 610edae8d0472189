#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace tandem::worker {

/// XXH3 of `bytes`. Passing one result as the next seed hashes a series.
std::uint64_t hash_bytes(std::span<const std::byte> bytes, std::uint64_t seed);

template <typename Range>
std::uint64_t hash_items(const Range& items, std::uint64_t seed) {
  return hash_bytes(std::as_bytes(std::span(items)), seed);
}

}  // namespace tandem::worker
