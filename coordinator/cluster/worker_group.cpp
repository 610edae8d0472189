#include "coordinator/cluster/worker_group.hpp"

#include <fmt/format.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>
#include <thread>
#include <utility>

#include "common/error.hpp"
#include "common/log.hpp"

namespace tandem::cluster {
namespace {

/// A socket's whole path may have 107 bytes.
constexpr std::size_t kLongestTemporaryFolder = 80;
/// How long a worker's last message may trail the news of its exit.
constexpr std::chrono::milliseconds kLastWordsPatience{100};

std::string endpoint_in(const PrivateFolder& folder) { return "ipc://" + folder.path() + "/steps"; }

std::vector<std::string> worker_arguments(const ClusterOptions& options, int rank, const std::string& endpoint,
                                          int shared_descriptor) {
  const Placement& placement = options.placement;
  std::vector<std::string> arguments;
  const auto add = [&](const char* flag, const auto& value) {
    arguments.emplace_back(flag);
    arguments.push_back(fmt::to_string(value));
  };
  add("--endpoint", endpoint);
  add("--rank", rank);
  add("--ranks", placement.ranks);
  add("--backend", placement.on_cpu() ? "cpu" : "cuda");
  add("--device", placement.on_cpu() ? 0 : placement.devices[rank].index);
  add("--kernels", options.kernels);
  add("--shared-fd", shared_descriptor);
  add("--log-format", logs_as_json() ? "json" : "text");
  add("--metrics-host", options.worker_metrics_host);
  add("--metrics-port", options.worker_metrics_port == 0 ? 0 : options.worker_metrics_port + rank);
  add("--parent-pid", getpid());
  return arguments;
}

void throw_if_failure(const proto::RankReply& message) {
  if (const auto* failure = std::get_if<proto::Failure>(&message.reply.body)) {
    throw Error(fmt::format("rank {}: {}", message.rank, failure->message));
  }
}

/// GPUs wait while the coordinator wakes up, so it stays awake through their rounds if it can have a core to itself.
std::chrono::microseconds round_spin(const Placement& placement) {
  constexpr std::chrono::milliseconds kLongRound(100);
  const bool has_core = std::cmp_greater(std::thread::hardware_concurrency(), placement.ranks + 1);
  return !placement.on_cpu() && has_core ? kLongRound : std::chrono::milliseconds(0);
}

}  // namespace

PrivateFolder::PrivateFolder() {
  std::error_code missing;
  std::filesystem::path parent = std::filesystem::temp_directory_path(missing);
  if (!parent.is_absolute() || parent.native().size() > kLongestTemporaryFolder) parent = "/tmp";
  path_ = parent / "tandem-XXXXXX";
  if (mkdtemp(path_.data()) == nullptr) {
    throw Error(fmt::format("cannot create a folder in {}: {}; set TMPDIR to a writable folder", parent.string(),
                            std::generic_category().message(errno)));
  }
}

void PrivateFolder::remove() {
  std::error_code ignored;
  if (!path_.empty()) std::filesystem::remove_all(path_, ignored);
  path_.clear();
}

WorkerGroup::WorkerGroup(const ClusterOptions& options, int wake_event)
    : channel_(endpoint_in(folder_), options.placement.ranks),
      round_spin_(round_spin(options.placement)),
      wake_event_(wake_event),
      watched_{wake_event_} {
  // The ranks size this file and meet in it. It has no name, so it goes when they do.
  const Descriptor shared(memfd_create("tandem-ranks", MFD_CLOEXEC), "shared memory");
  for (int rank = 0; rank < options.placement.ranks; ++rank) {
    const Process::Options launch{.arguments = worker_arguments(options, rank, endpoint_in(folder_), shared.get()),
                                  .inherited_descriptor = shared.get()};
    watched_.push_back(processes_.emplace_back(options.worker_program, launch).lifeline());
  }
}

void WorkerGroup::broadcast(CommandBody body) {
  try {
    const auto spin = std::holds_alternative<proto::Round>(body) ? round_spin_ : std::chrono::microseconds(0);
    channel_.broadcast({.step = ++step_, .body = std::move(body)}, spin);
  } catch (const Error&) {
    throw_if_one_exited();
    throw;
  }
}

std::optional<proto::RankReply> WorkerGroup::receive(Clock::time_point deadline) {
  std::optional<proto::RankReply> message = channel_.receive(deadline, watched_);
  if (!message) {
    throw_if_one_exited();
    eventfd_t wakes = 0;
    eventfd_read(wake_event_, &wakes);
    return std::nullopt;
  }
  throw_if_failure(*message);
  if (message->reply.step != step_) {
    throw Error(fmt::format("rank {} answered step {} during step {}", message->rank, message->reply.step, step_));
  }
  return message;
}

void WorkerGroup::kill_all() {
  // A rank can be slow to release its GPU while another still runs there, so none is waited for until all are hit.
  for (const Process& process : processes_) process.kill();
  for (Process& process : processes_) process.reap();
}

void WorkerGroup::throw_if_one_exited() {
  for (int rank = 0; rank < ranks(); ++rank) {
    if (!processes_[rank].has_exited()) continue;
    const Clock::time_point deadline = Clock::now() + kLastWordsPatience;
    while (const std::optional<proto::RankReply> message = channel_.receive(deadline)) throw_if_failure(*message);
    throw Error(fmt::format("the worker of rank {} {}", rank, processes_[rank].reap()));
  }
}

}  // namespace tandem::cluster
