// What the CUDA backend would answer to Backend's questions of size, for plans that are made without a GPU or without
// CUDA. tests/kernels/short_memory_test.cpp holds the two to each other.
#pragma once

#include <cstddef>

#include "kernels/linear.hpp"

namespace tandem::kernels::cpu {

std::size_t gpu_weight_bytes(const WeightSource& source);
std::size_t gpu_weight_scratch_bytes(const WeightSource& source);
/// On a V100.
std::size_t gpu_attention_scratch_bytes(int query_heads, int kv_heads, int rows);

}  // namespace tandem::kernels::cpu
