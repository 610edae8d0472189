#include "coordinator/cli/commands/doctor.hpp"

#include "common/error.hpp"
#include "common/limits.hpp"
#include "common/os/process.hpp"
#include "coordinator/plan/placement.hpp"

namespace tandem::cli {

void add_doctor_flags(Flags& flags, DoctorOptions& options) {
  flags.group("Hardware");
  flags.list("--devices", options.devices, 0, kMaxInt, "The GPU of each rank [those that serve takes]");
  flags.then([&] {
    if (std::ssize(options.devices) > kMaxRanks) {
      throw BadFlag("--devices may name " + std::to_string(kMaxRanks) + " GPUs at most");
    }
  });
}

int run_doctor(const DoctorOptions& options) {
  std::vector<int> devices = options.devices;
  if (devices.empty()) {
    for (const plan::Device& card : plan::choose_placement({}, plan::list_devices()).devices)
      devices.push_back(card.index);
  }
  std::vector<std::string> words{"--doctor"};
  for (const int device : devices) words.push_back("--doctor-devices=" + std::to_string(device));
  try {
    replace_process(plan::default_worker_program(), words);
  } catch (const Error& error) {
    throw Error(std::string(error.what()) + "; keep tandem and tandem-worker in one folder");
  }
}

}  // namespace tandem::cli
