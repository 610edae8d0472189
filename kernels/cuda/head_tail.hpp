#pragma once

#include "kernels/cuda/runtime.hpp"
#include "kernels/head_tail.hpp"

namespace tandem::kernels::cuda {

void store_tail(const Context& context, const StoreTail& op);
Partials append_tail(const Context& context, const AppendTail& op);

}  // namespace tandem::kernels::cuda
