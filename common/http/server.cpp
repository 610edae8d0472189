#include "common/http/server.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/post.hpp>
#include <thread>

#include "common/error.hpp"
#include "common/http/connection.hpp"
#include "common/os/descriptor_limit.hpp"
#include "common/os/file.hpp"

namespace tandem::http {
namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;

namespace {

constexpr std::chrono::milliseconds kAcceptRetry{100};

/// How many sockets may be open, those that are being refused included. The rest of the process, such as a restart of
/// the workers, must still find descriptors.
int most_sockets(const Limits& limits) {
  constexpr int kReserve = 128;
  const int descriptors = raise_descriptor_limit(2 * (limits.connections + kReserve));
  return std::max(descriptors - kReserve, descriptors / 2);
}

/// Prefers IPv4, which is what clients try first for a name such as "localhost".
tcp::endpoint resolve(asio::io_context& io, const std::string& host, int port) {
  const auto results = tcp::resolver(io).resolve(host, std::to_string(port), tcp::resolver::numeric_service);
  for (const auto& result : results) {
    if (result.endpoint().address().is_v4()) return result.endpoint();
  }
  return results.begin()->endpoint();
}

tcp::acceptor listen(asio::io_context& io, const std::string& host, int port) {
  try {
    tcp::acceptor acceptor(io, resolve(io, host, port));
    hide_from_children(acceptor.native_handle());
    return acceptor;
  } catch (const boost::system::system_error& error) {
    throw Error(fmt::format("cannot listen on {} port {}: {}", host, port, error.code().message()));
  }
}

}  // namespace

class Server::Impl {
 public:
  Impl(const std::string& host, int port, const Limits& limits)
      : acceptor_(listen(context_->io, host, port)),
        endpoint_(acceptor_.local_endpoint()),
        most_sockets_(most_sockets(limits)) {
    context_->limits = limits;
  }
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;

  ~Impl() {
    stop_listening_and(&Connection::close);
    io_work_.reset();
    if (io_thread_.joinable()) io_thread_.join();
    context_->handlers.join();
  }

  void start(Site site, int max_handlers) {
    context_->site = std::move(site);
    context_->handlers.start(max_handlers);
    accept();
    io_thread_ = std::thread([this] { run(); });
  }

  void stop_listening_and(void (Connection::*action)()) {
    asio::post(context_->io, [this, action] {
      error_code ignored;
      std::ignore = acceptor_.close(ignored);
      const auto connections = context_->connections;
      for (const auto& connection : connections) std::invoke(action, *connection);
    });
  }

  [[nodiscard]] int open_connections() const { return context_->open_connections; }
  [[nodiscard]] const tcp::endpoint& endpoint() const { return endpoint_; }

 private:
  using Work = asio::executor_work_guard<asio::io_context::executor_type>;

  void run() {
    while (!context_->io.stopped()) {
      try {
        context_->io.run();
      } catch (const std::bad_alloc&) {
        // The connection that was being served stalls until its time is up, and the others go on.
        spdlog::error("Out of memory while serving a connection");
      }
    }
  }

  void accept_later() {
    retry_timer_.expires_after(kAcceptRetry);
    retry_timer_.async_wait([this](error_code) { accept(); });
  }

  void accept() {
    if (!acceptor_.is_open()) return;
    if (context_->open_connections >= most_sockets_) return accept_later();
    acceptor_.async_accept([this](error_code error, tcp::socket socket) {
      if (!acceptor_.is_open()) return;
      if (error) return accept_later();  // Most likely out of descriptors, which a closing connection will mend.
      hide_from_children(socket.native_handle());
      std::ignore = socket.set_option(tcp::no_delay(true), error);
      accept();
      std::make_shared<Connection>(*context_, std::move(socket))->start();
    });
  }

  std::shared_ptr<Context> context_ = std::make_shared<Context>();
  tcp::acceptor acceptor_;
  tcp::endpoint endpoint_;
  int most_sockets_;
  asio::steady_timer retry_timer_{context_->io};
  Work io_work_{context_->io.get_executor()};
  std::thread io_thread_;
};

Server::Server(const std::string& host, int port, const Limits& limits)
    : impl_(std::make_unique<Impl>(host, port, limits)) {}

Server::~Server() = default;

void Server::start(Site site, int max_handlers) { impl_->start(std::move(site), max_handlers); }

void Server::drain() { impl_->stop_listening_and(&Connection::drain); }

int Server::open_connections() const { return impl_->open_connections(); }

int Server::port() const { return impl_->endpoint().port(); }

std::string Server::url() const {
  const asio::ip::address address = impl_->endpoint().address();
  if (address.is_v6())
    return fmt::format("http://[{}]:{}", address.is_unspecified() ? "::1" : address.to_string(), port());
  return fmt::format("http://{}:{}", address.is_unspecified() ? "127.0.0.1" : address.to_string(), port());
}

}  // namespace tandem::http
