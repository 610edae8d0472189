// --quantize: floating-point matrices are rounded to blocks while they load.
#pragma once

#include <array>
#include <memory>
#include <string>

#include "common/model/model_file.hpp"

namespace tandem {

inline constexpr std::array kQuantizeBits{8, 6, 4};

/// The type that a matrix gets at one of those numbers of bits. With 0 it keeps its own.
BlockType quantized_type(const ModelConfig& config, const std::string& name, const StoredMatrix& matrix, int bits);

/// The same model with its matrices in those types.
std::unique_ptr<ModelFile> quantize_model(std::unique_ptr<ModelFile> file, int bits);

}  // namespace tandem
