#include "coordinator/cli/commands/doctor.hpp"

#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "common/error.hpp"
#include "common/limits.hpp"
#include "coordinator/plan/placement.hpp"

namespace tandem::cli {

void add_doctor_flags(Flags& flags, DoctorOptions& options) {
  flags.group("Hardware");
  flags.list("--devices", options.devices, 0, kMaxInt, "The GPU of each rank [the first two]");
  flags.then([&] {
    if (std::ssize(options.devices) > kMaxRanks) {
      throw BadFlag("--devices may name " + std::to_string(kMaxRanks) + " GPUs at most");
    }
  });
}

int run_doctor(const DoctorOptions& options) {
  std::vector<std::string> words{plan::default_worker_program(), "--doctor"};
  for (const int device : options.devices) words.push_back("--doctor-devices=" + std::to_string(device));
  std::vector<char*> argv;
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  execv(argv.front(), argv.data());
  throw Error("cannot run " + words.front() + ": " + std::generic_category().message(errno) +
              "; keep tandem and tandem-worker in one folder");
}

}  // namespace tandem::cli
