// Stands in for tandem-worker. The model's path names the way in which rank 1 misbehaves.
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <iostream>
#include <map>
#include <string>

#include "proto/channel.hpp"

int main(int argc, char** argv) {
  using namespace tandem::proto;
  if (argc == 2) {
    std::cout << R"({"problem": "GPU 0 is too old", "devices": [
        {"index": 1, "name": "V100", "total_bytes": 17179869184, "free_bytes": 16000000000, "compute_capability": 70}]})";
    return 0;
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::map<std::string, std::string> flags;
  for (int i = 1; i + 1 < argc; i += 2) flags[argv[i]] = argv[i + 1];
  struct stat shared{};
  if (fstat(std::stoi(flags["--shared-fd"]), &shared) != 0 || std::stoi(flags["--parent-pid"]) != getppid()) return 2;

  const int rank = std::stoi(flags["--rank"]);
  WorkerChannel channel(flags["--endpoint"], rank);
  channel.send({0, Hello{rank, flags["--endpoint"] + " " + flags["--metrics-port"]}});
  const auto measure = std::get<Measure>(channel.receive().body);
  const std::string fault = rank == 1 ? measure.model_path : "";
  if (fault == "fails") {
    channel.send({1, Failure{"the file is damaged"}});
    return 1;
  }
  channel.send({1, Footprint{.device_name = "CPU", .free = 1 << 30, .weights = 1 << 20, .per_page = 1 << 10}});
  channel.receive();
  channel.send({2, Progress{1}});
  channel.send({2, Ready{.collective = measure.route == Route::kHost ? "host" : "mailbox", .kernels = "cpu"}});
  for (;;) {
    const std::uint64_t step = channel.receive().step;
    if (fault == "exits") return 3;
    if (fault == "breaks" || fault == "loses a write") {
      channel.send({step, Failure{fault, fault == "loses a write"}});
      return 1;
    }
    if (fault == "hangs") continue;
    channel.send({fault == "miscounts" ? step + 1 : step, StepResult{.digest = fault == "disagrees" ? 0 : step}});
  }
}
