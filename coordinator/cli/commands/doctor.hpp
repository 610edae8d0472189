#pragma once

#include <vector>

#include "coordinator/cli/flags/flags.hpp"

namespace tandem::cli {

struct DoctorOptions {
  std::vector<int> devices;
};

void add_doctor_flags(Flags& flags, DoctorOptions& options);

/// Becomes `tandem-worker --doctor`, or throws Error.
int run_doctor(const DoctorOptions& options);

}  // namespace tandem::cli
