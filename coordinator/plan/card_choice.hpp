#pragma once

#include <vector>

#include "coordinator/plan/placement.hpp"

namespace tandem::plan {

/// The `count` of `cards` that serve best together, in their order. The card with the least free memory limits a set,
/// so sets with clearly less than the best are passed over. Of the rest, NVLinks decide, then being of one model, then
/// peer access, then free memory.
std::vector<Device> choose_cards(const std::vector<Device>& cards, int count);

}  // namespace tandem::plan
