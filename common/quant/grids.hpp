// The codebooks that GGUF's IQ types index. The format fixes them; they are those of ggml (MIT licence).
// An entry holds 8 values of 2 bits, or for IQ3 4 values of 3 bits, the first lowest. Each is an index into the type's
// magnitudes, or for IQ1 into -1, 0, 1.
#pragma once

#include <array>
#include <cstdint>

namespace tandem {

extern const std::array<std::uint16_t, 2048> kIq1Grid;
extern const std::array<std::uint16_t, 256> kIq2XxsGrid;
extern const std::array<std::uint16_t, 512> kIq2XsGrid;
extern const std::array<std::uint16_t, 1024> kIq2SGrid;
extern const std::array<std::uint16_t, 256> kIq3XxsGrid;
extern const std::array<std::uint16_t, 512> kIq3SGrid;

}  // namespace tandem
