// The small HTTP/1.1 server that the coordinator and the workers share.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/http/message.hpp"

namespace tandem::http {

struct Limits {
  std::size_t header_bytes = 64UL << 10U;
  std::size_t body_bytes = 64UL << 20U;     ///< Also after unpacking.
  std::size_t buffered_bytes = 1UL << 30U;  ///< The bodies of all requests that are being read or await a handler.
  std::size_t unsent_bytes = 64UL << 20U;   ///< How far a client may fall behind its stream.
  int connections = 512;
  std::chrono::milliseconds idle_timeout = std::chrono::minutes(5);  ///< For a request's header to arrive.
  std::chrono::milliseconds io_timeout = std::chrono::minutes(1);    ///< For a body to advance, in either direction.
  std::chrono::milliseconds heartbeat = std::chrono::seconds(10);    ///< A silent stream gets one this often.
};

struct Route {
  std::string method;  ///< "GET" also answers HEAD.
  std::string path;    ///< A trailing '*' matches any rest.
  /// May keep the responder and answer later. An exception becomes a 500.
  /// It runs on a pool if it is for POST or is marked `slow`; otherwise it runs on the I/O thread and must be quick.
  std::function<void(const Request&, const std::shared_ptr<Responder>&)> handler;
  bool slow = false;
};

/// What a server answers.
struct Site {
  std::vector<Route> routes;
  /// Sees each request before its body is read, on the I/O thread, and may refuse it.
  std::function<std::optional<Response>(const Request&)> gate = nullptr;
  /// Words the errors that the server itself finds, such as 404 and 413. The default is plain text.
  /// The path is empty if the request's header could not be read.
  std::function<Response(const std::string& path, int status, const std::string& message)> error = nullptr;
  /// Go into the answer to a request, whatever that is.
  std::function<Headers(const Request&)> headers = nullptr;
  /// Rewrites a request's path before anything else sees it.
  std::function<std::string(std::string_view path)> mend_path = nullptr;
};

class Server {
 public:
  /// Binds at once, or throws Error. Port 0 takes any free one.
  Server(const std::string& host, int port, const Limits& limits = {});
  /// Drops every connection, and waits for the handlers that are running.
  ~Server();
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  /// Serves on background threads. Each slow handler gets one of its own, up to `max_handlers`. Call it once.
  void start(Site site, int max_handlers = 1);

  /// Stops listening, and closes each connection as soon as it has no request to answer.
  void drain();
  [[nodiscard]] int open_connections() const;

  [[nodiscard]] int port() const;
  /// Where a client on this machine finds the server, such as "http://127.0.0.1:8080".
  [[nodiscard]] std::string url() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace tandem::http
