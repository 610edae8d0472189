#include "coordinator/cluster/worker_group.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "common/error.hpp"
#include "common/link_error.hpp"
#include "common/log.hpp"

namespace tandem::cluster {
namespace {

/// The longest silence during start-up. A cold network disk can stall a load for minutes.
constexpr std::chrono::minutes kStartPatience{10};
/// How long a worker's last message may trail the news of its exit.
constexpr std::chrono::milliseconds kLastWordsPatience{100};

std::string endpoint_in(const PrivateFolder& folder) { return "ipc://" + folder.socket_path(); }

std::vector<std::string> worker_arguments(const ClusterOptions& options, int rank, const std::string& endpoint,
                                          int shared_descriptor) {
  const plan::Placement& placement = options.placement;
  std::vector<std::string> arguments;
  const auto add = [&](const char* flag, const auto& value) {
    arguments.emplace_back(flag);
    arguments.push_back(fmt::to_string(value));
  };
  add("--endpoint", endpoint);
  add("--rank", rank);
  add("--ranks", placement.ranks);
  add("--backend", placement.on_cpu() ? "cpu" : placement.imagined ? "imagined" : "cuda");
  add("--device", placement.on_cpu() ? 0 : placement.devices[rank].index);
  add("--kernels", options.kernels);
  add("--shared-fd", shared_descriptor);
  add("--log-format", logs_as_json() ? "json" : "text");
  add("--metrics-host", options.worker_metrics_host);
  add("--metrics-port", options.worker_metrics_port == 0 ? 0 : options.worker_metrics_port + rank);
  add("--parent-pid", process_id());
  return arguments;
}

void throw_if_failure(const proto::RankReply& message) {
  if (const auto* failure = std::get_if<proto::Failure>(&message.reply.body)) {
    const std::string cause = fmt::format("rank {}: {}", message.rank, failure->message);
    if (failure->of_link) throw LinkError(cause);
    throw Error(cause);
  }
}

/// GPUs wait while the coordinator wakes up, so it stays awake through their rounds if it can have a core to itself.
std::chrono::microseconds round_spin(const plan::Placement& placement) {
  constexpr std::chrono::milliseconds kLongRound(100);
  const bool has_core = std::cmp_greater(std::thread::hardware_concurrency(), placement.ranks + 1);
  return !placement.on_cpu() && has_core ? kLongRound : std::chrono::milliseconds(0);
}

}  // namespace

WorkerGroup::WorkerGroup(const ClusterOptions& options, const Event& wake_event)
    : channel_(endpoint_in(folder_), options.placement.ranks),
      round_spin_(round_spin(options.placement)),
      wake_event_(wake_event),
      watched_{wake_event.descriptor()},
      replies_(options.placement.ranks) {
  // The ranks size this file and meet in it. It has no name, so it goes when they do.
  const OpenFile shared("tandem-ranks", OpenFile::Mode::kInMemory);
  for (int rank = 0; rank < options.placement.ranks; ++rank) {
    const Process::Options launch{
        .arguments = worker_arguments(options, rank, endpoint_in(folder_), shared.descriptor()),
        .inherited_descriptor = shared.descriptor()};
    watched_.push_back(processes_.emplace_back(options.worker_program, launch).lifeline());
  }
}

std::vector<proto::Hello> WorkerGroup::connect(const OnWake& on_wake) {
  collect_patiently(on_wake, {});
  folder_.remove();
  return take<proto::Hello>();
}

void WorkerGroup::broadcast(CommandBody body) {
  std::ranges::fill(replies_, std::nullopt);
  try {
    const auto spin = std::holds_alternative<proto::Round>(body) ? round_spin_ : std::chrono::microseconds(0);
    channel_.broadcast({.step = ++step_, .body = std::move(body)}, spin);
  } catch (const Error&) {
    throw_if_one_exited();
    throw;
  }
}

bool WorkerGroup::collect(Clock::time_point deadline, const OnProgress& on_progress) {
  while (!std::ranges::all_of(replies_, [](const auto& reply) { return reply.has_value(); })) {
    std::optional<proto::RankReply> message = receive(deadline);
    if (!message) return false;
    if (replies_[message->rank]) throw Error(fmt::format("rank {} answered twice", message->rank));
    if (const auto* progress = std::get_if<proto::Progress>(&message->reply.body); progress != nullptr && on_progress) {
      on_progress(message->rank, progress->fraction);
    } else {
      replies_[message->rank] = std::move(message->reply);
    }
  }
  return true;
}

void WorkerGroup::collect_patiently(const OnWake& on_wake, const OnProgress& on_progress) {
  Clock::time_point deadline = Clock::now() + kStartPatience;
  const auto extend = [&](int rank, double fraction) {
    deadline = Clock::now() + kStartPatience;
    if (on_progress) on_progress(rank, fraction);
  };
  while (!collect(deadline, extend)) {
    if (Clock::now() >= deadline) throw Error(describe_silence(kStartPatience) + " while starting");
    if (on_wake) on_wake();
  }
}

std::string WorkerGroup::describe_silence(std::chrono::duration<double> waited) const {
  std::vector<int> silent;
  for (int rank = 0; rank < ranks(); ++rank) {
    if (!replies_[rank]) silent.push_back(rank);
  }
  return fmt::format("rank {} did not answer within {:.1f} s", fmt::join(silent, " and "), waited.count());
}

void WorkerGroup::watch(Clock::time_point deadline) {
  if (const auto message = receive(deadline)) throw Error(fmt::format("rank {} spoke out of turn", message->rank));
}

std::optional<proto::RankReply> WorkerGroup::receive(Clock::time_point deadline) {
  std::optional<proto::RankReply> message = channel_.receive(deadline, watched_);
  if (!message) {
    throw_if_one_exited();
    wake_event_.clear();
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
