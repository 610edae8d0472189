// Reads the fields of a stored block, which has no alignment.
#pragma once

#include <cstdint>
#include <cstring>

#include "common/half.hpp"

namespace tandem::block_fields {

using Bytes = const std::uint8_t*;

template <typename T>
T read(Bytes bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof(T));
  return value;
}

inline float half_at(Bytes bytes) { return to_float(read<Half>(bytes)); }

/// Field `index` of a stream of `kBits`-bit fields that fill each byte from its lowest bit up.
template <int kBits>
int field(Bytes bytes, int index) {
  return bytes[index / (8 / kBits)] >> (index % (8 / kBits) * kBits) & ((1 << kBits) - 1);
}

}  // namespace tandem::block_fields
