// How many of a model's weights have each type, and the memory that they take.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/model/model_file.hpp"

namespace tandem {

/// The matrices that have one type in the file and one type once they are loaded.
struct TypeUse {
  std::string name;
  BlockType loaded = BlockType::kF32;
  bool is_requantized = false;
  int matrices = 0;
  std::uint64_t weights = 0;
  std::uint64_t file_bytes = 0;
  std::uint64_t expert_weights = 0;  ///< Those of `weights` that cannot be compact.
};

/// Most weights first. `quantize_bits` is as for quantize_model().
std::vector<TypeUse> count_types(const ModelFile& file, int quantize_bits, bool with_drafter);

/// What those matrices take on all ranks together, with the low-bit ones compact.
std::uint64_t loaded_bytes(const std::vector<TypeUse>& types, bool on_cpu);

/// What loading adds to the file's bytes, for the types to which it adds over 4%.
struct Growth {
  std::uint64_t bytes = 0;  ///< On all ranks together.
  std::string types;        ///< Such as "IQ2_S, Q3_K".
};

Growth find_growth(const std::vector<TypeUse>& types, bool on_cpu);

}  // namespace tandem
