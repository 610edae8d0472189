#pragma once

#include <array>
#include <atomic>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <stop_token>
#include <string>

#include "common/http/handler_pool.hpp"
#include "common/http/server.hpp"
#include "common/http/wire.hpp"

namespace tandem::http {

class Connection;

/// What a server's connections share. Responders keep it alive, so that they may outlive the server.
struct Context : std::enable_shared_from_this<Context> {
  boost::asio::io_context io{1};  ///< One thread runs it, so connections need no locks.
  HandlerPool handlers;
  Limits limits;
  Site site;
  std::set<std::shared_ptr<Connection>> connections;
  std::atomic<int> open_connections = 0;
  std::atomic<std::size_t> buffered_bytes = 0;
};

/// One client's socket, which carries one request at a time. Only the I/O thread may touch it.
/// A read stays pending while a request is answered, because nothing else reveals that the client has left.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Context& context, boost::asio::ip::tcp::socket socket);

  void start();
  /// Closes now if idle, and otherwise after the current answer.
  void drain();
  void close();

 private:
  class Exchange;
  enum class Phase : std::uint8_t { kHeader, kBody, kHandling, kStreaming, kFlushing, kLingering, kClosed };
  using Action = void (Connection::*)();

  void await_request();
  void read();
  void parse();
  void accept_header();
  void accept_body();
  void dispatch();
  void refuse(Response response);
  void release_buffered();

  void send(Response response);
  void begin_stream(std::string heartbeat);
  void write_events(const std::string& events);
  void end_stream();
  void abandon();
  void heartbeat();

  void queue_head(int status, Headers headers);
  void queue(std::string_view bytes);
  void flush();
  void finish_answer();
  void arm(boost::asio::steady_timer& timer, std::chrono::milliseconds delay, Action action);
  [[nodiscard]] bool answering() const { return phase_ == Phase::kHandling || phase_ == Phase::kStreaming; }

  Context& context_;
  boost::asio::ip::tcp::socket socket_;
  boost::asio::steady_timer read_timer_;
  boost::asio::steady_timer write_timer_;  ///< A write's deadline, or between writes the next heartbeat.
  Phase phase_ = Phase::kHeader;
  bool keep_alive_ = true;
  bool chunked_ = true;

  std::array<char, 32UL << 10U> read_buffer_{};
  bool reading_ = false;
  std::string input_;  ///< Read but not parsed.
  std::optional<RequestParser> parser_;
  Request request_;
  std::string path_;  ///< Stays when `request_` goes to its handler.
  Headers site_headers_;
  bool head_only_ = false;
  std::size_t buffered_ = 0;     ///< This connection's share of the context's `buffered_bytes`.
  std::uint64_t exchanges_ = 0;  ///< Numbers the requests, so that an old responder cannot answer a new one.
  std::function<void()> departure_notice_;
  std::stop_source closed_;

  std::string heartbeat_;
  std::string output_;  ///< Waits for `sending_` to go out.
  std::string sending_;
  std::size_t sent_ = 0;
  bool writing_ = false;
};

}  // namespace tandem::http
