// Lets the card say which low-bit types are faster expanded than compact.
#pragma once

#include <functional>
#include <vector>

#include "coordinator/cluster/start_cache.hpp"
#include "coordinator/plan/arrangement.hpp"

namespace tandem::cluster {

/// Returns each rank's answer to proto::TimeForms.
using TimeForms = std::function<std::vector<proto::FormTimes>()>;

/// The cached gains if they cover the types of `footprint`, or else those that are timed, which are then cached.
plan::Gains find_form_gains(const proto::Footprint& footprint, const StartCache& cache, const TimeForms& time);

}  // namespace tandem::cluster
