#include "proto/channel.hpp"

#include <algorithm>
#include <cerrno>

#include <tuple>
#include <vector>
#include <zmq.hpp>

#include "common/error.hpp"
#include "proto/encoding.hpp"
#include "proto/io_thread.hpp"

namespace tandem::proto {
namespace {

using std::chrono::milliseconds;
using std::chrono::steady_clock;

/// Far above the largest real message, the scores of a prefill chunk at about 250 bytes a token.
constexpr std::int64_t kMaxMessageBytes = std::int64_t{256} << 20;
constexpr int kWorkerLingerMs = 1000;

/// Runs a ZeroMQ call again whenever a signal interrupts it, and turns its other failures into Error.
template <typename Call>
auto retrying(std::string_view action, Call call) {
  for (;;) {
    try {
      return call();
    } catch (const zmq::error_t& error) {
      if (error.num() != EINTR) throw Error("cannot " + std::string(action) + ": " + error.what());
    }
  }
}

zmq::socket_t make_socket(zmq::context_t& context, zmq::socket_type type, int linger_ms) {
  zmq::socket_t socket(context, type);
  socket.set(zmq::sockopt::linger, linger_ms);
  socket.set(zmq::sockopt::maxmsgsize, kMaxMessageBytes);
  return socket;
}

/// Commands write to GPU memory unauthenticated, so file permissions must guard the socket.
void require_file_endpoint(const std::string& endpoint) {
  if (!endpoint.starts_with("ipc:///")) throw Error("the endpoint must be ipc:// and an absolute path: " + endpoint);
}

/// Routing ids that start with a zero byte are ZeroMQ's own.
char routing_id(int rank) { return static_cast<char>('0' + rank); }

zmq::message_t receive_frame(zmq::socket_t& socket) {
  zmq::message_t frame;
  std::ignore = retrying("receive a message", [&] { return socket.recv(frame); });
  return frame;
}

/// Polls without sleeping until one of `items` is ready or `end` has come.
void spin_until(steady_clock::time_point end, std::span<zmq::pollitem_t> items, IoThread& io_thread) {
  const auto poll = [&] { return zmq::poll(items.data(), items.size(), milliseconds(0)); };
  while (steady_clock::now() < end && retrying("wait for a message", poll) == 0) io_thread.run_here();
}

void send_frame(zmq::socket_t& socket, std::string_view bytes, zmq::send_flags flags, std::string_view action) {
  if (!retrying(action, [&] { return socket.send(zmq::buffer(bytes), flags); })) {
    throw Error("cannot " + std::string(action) + ": its queue is full");
  }
}

}  // namespace

struct CoordinatorChannel::State {
  int ranks = 0;
  steady_clock::time_point spin_end;
  IoThread io_thread;
  zmq::context_t context;
  zmq::socket_t socket = make_socket(context, zmq::socket_type::router, 0);
};

CoordinatorChannel::CoordinatorChannel(const std::string& endpoint, int ranks) : state_(std::make_unique<State>()) {
  require_file_endpoint(endpoint);
  state_->ranks = ranks;
  // Otherwise a command for a dead rank is dropped silently, and the others enter a collective without it.
  state_->socket.set(zmq::sockopt::router_mandatory, true);
  retrying("listen on " + endpoint, [&] { state_->socket.bind(endpoint); });
}

CoordinatorChannel::~CoordinatorChannel() = default;

void CoordinatorChannel::broadcast(const Command& command, std::chrono::microseconds spin) {
  using zmq::send_flags;
  const std::string bytes = encode(command);
  for (int rank = 0; rank < state_->ranks; ++rank) {
    const char id = routing_id(rank);
    const std::string action = std::string("reach rank ") + id;
    send_frame(state_->socket, {&id, 1}, send_flags::sndmore | send_flags::dontwait, action);
    send_frame(state_->socket, bytes, send_flags::dontwait, action);
  }
  state_->spin_end = steady_clock::now() + spin;
  if (spin.count() > 0) state_->io_thread.run_here();
}

std::optional<RankReply> CoordinatorChannel::receive(steady_clock::time_point deadline, std::span<const int> watched) {
  std::vector<zmq::pollitem_t> items{{state_->socket.handle(), 0, ZMQ_POLLIN, 0}};
  for (const int descriptor : watched) items.push_back({nullptr, descriptor, ZMQ_POLLIN, 0});
  spin_until(std::min(deadline, state_->spin_end), items, state_->io_thread);
  retrying("wait for the workers", [&] {
    const auto left = std::chrono::ceil<milliseconds>(deadline - steady_clock::now());
    zmq::poll(items, std::max(left, milliseconds(0)));
  });
  if ((items[0].revents & ZMQ_POLLIN) == 0) return std::nullopt;

  const zmq::message_t id = receive_frame(state_->socket);
  const zmq::message_t body = receive_frame(state_->socket);
  const int rank = id.size() == 1 ? *id.data<char>() - routing_id(0) : -1;
  if (rank < 0 || rank >= state_->ranks || body.more()) throw Error("a message did not come from a known worker");
  return RankReply{rank, decode_reply(body.to_string_view())};
}

struct WorkerChannel::State {
  std::uint64_t last_step = 0;
  IoThread io_thread;
  zmq::context_t context;
  zmq::socket_t socket = make_socket(context, zmq::socket_type::dealer, kWorkerLingerMs);
};

WorkerChannel::WorkerChannel(const std::string& endpoint, int rank) : state_(std::make_unique<State>()) {
  require_file_endpoint(endpoint);
  state_->socket.set(zmq::sockopt::routing_id, std::string(1, routing_id(rank)));
  retrying("connect to " + endpoint, [&] { state_->socket.connect(endpoint); });
}

WorkerChannel::~WorkerChannel() = default;

Command WorkerChannel::receive(std::chrono::microseconds spin) {
  zmq::pollitem_t item{state_->socket.handle(), 0, ZMQ_POLLIN, 0};
  spin_until(steady_clock::now() + spin, {&item, 1}, state_->io_thread);
  Command command = decode_command(receive_frame(state_->socket).to_string_view());
  if (command.step != state_->last_step + 1) {
    throw Error("step " + std::to_string(command.step) + " came after step " + std::to_string(state_->last_step));
  }
  state_->last_step = command.step;
  return command;
}

void WorkerChannel::send(const Reply& reply) {
  send_frame(state_->socket, encode(reply), zmq::send_flags::none, "reach the coordinator");
}

}  // namespace tandem::proto
