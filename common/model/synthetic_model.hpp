#pragma once

#include <memory>

#include "common/model/model_file.hpp"

namespace tandem {

inline constexpr int kLayersOf27b = 64;
inline constexpr int kFewestSyntheticLayers = 2;  ///< One of each kind.

/// A model that costs what a 4-bit 27B does, but has no file: Q4_K, with a Q6_K head and a Q8_0 MTP layer. Its weights
/// are random, the same in every process, and keep activations near 1. Its tokens are numbers and spell no text.
/// Only one thread at a time may use it.
std::unique_ptr<ModelFile> make_synthetic_model(int layers);

}  // namespace tandem
