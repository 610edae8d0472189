#include "proto/io_thread.hpp"

#include <sched.h>

#include <filesystem>
#include <fstream>
#include <string>

namespace tandem::proto {
namespace {

pid_t find_by_name() {
  std::error_code no_procfs;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task", no_procfs)) {
    std::string name;
    std::ifstream(task.path() / "comm") >> name;
    if (name == "ZMQbg/IO/0") return std::stoi(task.path().filename());
  }
  return 0;
}

}  // namespace

void IoThread::run_here() {
  if (id_ < 0) id_ = find_by_name();
  if (const int core = sched_getcpu(); id_ > 0 && core >= 0 && core != core_) {
    cpu_set_t cores;
    CPU_ZERO(&cores);
    CPU_SET(core, &cores);
    sched_setaffinity(id_, sizeof(cores), &cores);
    core_ = core;
  }
  sched_yield();
}

}  // namespace tandem::proto
