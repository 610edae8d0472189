#include "proto/io_thread.hpp"

#include <spdlog/spdlog.h>

#include <thread>

#include "common/os/cores.hpp"

namespace tandem::proto {

void IoThread::run_here() {
  if (const int core = current_core(); id_ < 0 || (id_ > 0 && core != core_)) {
    if (id_ < 0) id_ = find_thread("ZMQbg/IO/0");
    core_ = core;
    if (!pin_thread(id_, core)) {
      spdlog::warn("Cannot {} ZeroMQ's I/O thread, so each step may take up to 1 ms longer", id_ == 0 ? "find" : "pin");
      id_ = 0;
    }
  }
  std::this_thread::yield();
}

}  // namespace tandem::proto
