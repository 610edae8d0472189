#include "common/os/cores.hpp"

#include <sched.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <thread>

#include "common/limits.hpp"

namespace tandem {
namespace {

/// The cores' worth of time that a container allows, under either version of control groups.
std::optional<int> core_quota() {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (!(std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period)) {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(ceil_div(quota, period));
}

}  // namespace

int usable_cores() {
  cpu_set_t allowed;
  const int cores = sched_getaffinity(0, sizeof(allowed), &allowed) == 0
                        ? CPU_COUNT(&allowed)
                        : static_cast<int>(std::thread::hardware_concurrency());
  return std::min(cores, core_quota().value_or(cores));
}

int current_core() { return sched_getcpu(); }

int find_thread(std::string_view name) {
  std::error_code no_procfs;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task", no_procfs)) {
    std::string found;
    std::ifstream(task.path() / "comm") >> found;
    if (found == name) return std::stoi(task.path().filename());
  }
  return 0;
}

bool pin_thread(int thread, int core) {
  if (thread <= 0 || core < 0) return false;
  cpu_set_t cores;
  CPU_ZERO(&cores);
  CPU_SET(core, &cores);
  return sched_setaffinity(thread, sizeof(cores), &cores) == 0;
}

}  // namespace tandem
