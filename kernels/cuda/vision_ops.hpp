#pragma once

#include <memory>

#include "kernels/cuda/cublas.hpp"
#include "kernels/vision.hpp"

namespace tandem::kernels::cuda {

std::unique_ptr<VisionOps> make_vision_ops(const Context& context, Cublas& cublas);

void store_patches(const Context& context, const StorePatches& op);
void attend_patches(const Context& context, const AttendPatches& op);

}  // namespace tandem::kernels::cuda
