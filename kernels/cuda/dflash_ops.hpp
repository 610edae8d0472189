#pragma once

#include <memory>

#include "kernels/cuda/runtime.hpp"
#include "kernels/dflash.hpp"

namespace tandem::kernels::cuda {

std::unique_ptr<DflashOps> make_dflash_ops(const Context& context);

void store_in_rings(const Context& context, const StoreInRings& op);
void attend_to_rings(const Context& context, const AttendToRings& op);

}  // namespace tandem::kernels::cuda
