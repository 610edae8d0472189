// tandem-worker: one rank, which `tandem` starts and ends.
#include <spdlog/spdlog.h>

#include <CLI/CLI.hpp>
#include <chrono>
#include <cstdlib>
#include <iostream>
#include <optional>

#include "common/error.hpp"
#include "common/limits.hpp"
#include "common/link_error.hpp"
#include "common/log.hpp"
#include "common/os/signals.hpp"
#include "proto/channel.hpp"
#include "worker/doctor/device_list.hpp"
#include "worker/doctor/doctor.hpp"
#include "worker/metrics/meters.hpp"
#include "worker/worker.hpp"

namespace tandem::worker {
namespace {

constexpr std::chrono::milliseconds kProgressInterval{200};
/// The next command mostly comes within this time, and a sleeping thread would leave the GPU idle while it wakes. CPU
/// ranks do not spin, since they share their cores with the coordinator.
constexpr std::chrono::microseconds kGpuSpin{2000};

struct Flags {
  bool list_devices = false;
  bool doctor = false;
  std::vector<int> doctor_devices;
  std::string endpoint;
  DeviceOptions device{.backend = "cpu", .kernels = "auto"};
  std::string metrics_host = "127.0.0.1";
  int metrics_port = 0;
  std::string log_format = "text";
  int parent = 0;
};

void declare_flags(CLI::App& app, Flags& flags) {
  CLI::App* task = app.add_option_group("Task")->require_option(1);
  task->add_flag("--list-devices", flags.list_devices, "Print the usable GPUs as JSON");
  task->add_flag("--doctor", flags.doctor, "Check the machine, for `tandem doctor`");
  CLI::Option* endpoint = task->add_option("--endpoint", flags.endpoint, "Serve the coordinator at this ipc:// path");

  DeviceOptions& device = flags.device;
  app.add_option("--rank", device.rank, "This rank, from 0")->check(CLI::Range(0, kMaxRanks - 1));
  app.add_option("--ranks", device.ranks, "The number of ranks")->check(CLI::Range(1, kMaxRanks));
  app.add_option("--backend", device.backend, "Where to compute")->check(CLI::IsMember({"cpu", "cuda", "imagined"}));
  app.add_option("--device", device.device, "The GPU's index");
  app.add_option("--kernels", device.kernels, "The GPU's kernels")->check(CLI::IsMember({"auto", "native", "volta"}));
  app.add_option("--shared-fd", device.shared_fd, "A memory file that all ranks have open");
  app.add_option("--metrics-host", flags.metrics_host, "The address of /metrics");
  app.add_option("--metrics-port", flags.metrics_port, "The port of /metrics; 0 takes any free one");
  app.add_option("--log-format", flags.log_format, "Of the log's lines")->check(CLI::IsMember({"text", "json"}));
  app.add_option("--doctor-devices", flags.doctor_devices, "The GPUs to check");
  endpoint->needs(app.add_option("--parent-pid", flags.parent, "The coordinator, with which this process ends"));
}

/// Answers the coordinator's commands.
class Service {
 public:
  explicit Service(const Flags& flags) : flags_(flags), channel_(std::in_place, flags.endpoint, flags.device.rank) {}

  /// Ends the process on a failure, without tearing the device down, which could wait for a stalled GPU.
  [[noreturn]] void run() {
    try {
      start();
      const auto spin = flags_.device.backend == "cuda" ? kGpuSpin : std::chrono::microseconds(0);
      while (true) answer(channel_->receive(spin));
    } catch (const std::exception& error) {
      report(error);
    }
    flush_log();
    std::_Exit(EXIT_FAILURE);
  }

 private:
  void start() {
    meters_.emplace(flags_.metrics_host, flags_.metrics_port);
    device_ = open_device(flags_.device);
    meters_->watch_card(*device_);
    worker_.emplace(*device_, flags_.device.rank, flags_.device.ranks);
    reply(proto::Hello{.rank = flags_.device.rank, .metrics_url = meters_->url()});
  }

  void answer(const proto::Command& command) {
    step_ = command.step;
    if (const auto* measure = std::get_if<proto::Measure>(&command.body)) {
      footprint_ = worker_->measure(*measure);
      reply(footprint_);
    } else if (std::holds_alternative<proto::TimeForms>(command.body)) {
      reply(worker_->time_forms());
    } else if (const auto* check = std::get_if<proto::Check>(&command.body)) {
      reply(worker_->check(*check));
    } else if (const auto* load = std::get_if<proto::Load>(&command.body)) {
      proto::Ready ready = worker_->load(*load, [this](double fraction) { report_progress(fraction); });
      meters_->note_memory(footprint_.under(load->arrangement), *load, ready);
      reply(std::move(ready));
    } else {
      meters_->begin_step();
      proto::StepResult result = worker_->step(command);
      meters_->end_step(command, *device_);
      reply(std::move(result));
    }
  }

  void report_progress(double fraction) {
    const auto now = std::chrono::steady_clock::now();
    if (now - last_progress_ < kProgressInterval && fraction < 1) return;
    last_progress_ = now;
    reply(proto::Progress{fraction});
  }

  void report(const std::exception& failure) {
    try {
      reply(proto::Failure{failure.what(), dynamic_cast<const LinkError*>(&failure) != nullptr});
      channel_.reset();  // Waits for the reply to leave.
    } catch (const std::exception&) {
      spdlog::error("{}", failure.what());
    }
  }

  void reply(decltype(proto::Reply::body) body) { channel_->send({.step = step_, .body = std::move(body)}); }

  const Flags& flags_;
  std::optional<proto::WorkerChannel> channel_;
  std::optional<Meters> meters_;
  std::unique_ptr<Device> device_;
  std::optional<Worker> worker_;
  proto::Footprint footprint_;
  std::uint64_t step_ = 0;
  std::chrono::steady_clock::time_point last_progress_;
};

int run(int argc, char** argv) {
  Flags flags;
  CLI::App app("One rank of a Tandem server. Run `tandem`, which starts its ranks itself.");
  declare_flags(app, flags);
  CLI11_PARSE(app, argc, argv);
  if (flags.list_devices) {
    std::cout << doctor::list_devices_as_json() << std::endl;
    return EXIT_SUCCESS;
  }
  set_up_logging(flags.doctor ? "doctor" : "rank " + std::to_string(flags.device.rank));
  if (flags.doctor) return doctor::examine(flags.doctor_devices) ? EXIT_SUCCESS : EXIT_FAILURE;
  if (flags.log_format == "json") log_as_json();
  if (flags.device.rank >= flags.device.ranks) throw Error("--rank must be less than --ranks");
  if (flags.device.rank == 0 && flags.device.backend == "cpu" && flags.device.kernels != "auto") {
    spdlog::warn("--kernels {} is for GPUs, and has no effect on the CPU", flags.device.kernels);
  }
  // An orphan would hold its GPU's memory. And a Ctrl-C reaches the whole process group, while the coordinator still
  // needs its ranks to finish the open requests.
  end_only_with(flags.parent);
  ignore_write_signals();
  log_in_background();
  Service(flags).run();
}

}  // namespace
}  // namespace tandem::worker

int main(int argc, char** argv) {
  try {
    return tandem::worker::run(argc, argv);
  } catch (const std::exception& error) {
    spdlog::error("{}", error.what());
    return EXIT_FAILURE;
  }
}
