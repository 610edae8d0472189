#pragma once

#include <functional>
#include <map>
#include <stop_token>
#include <string>

namespace tandem::http {

using Headers = std::map<std::string, std::string, std::less<>>;

inline constexpr const char* kCommentHeartbeat = ": keep-alive\n\n";

struct Request {
  std::string method;
  std::string path;  ///< Without the query string.
  Headers headers;   ///< Names are in lower case.
  std::string body;
  std::string query = {};          ///< What follows the '?', undecoded.
  std::stop_token cancelled = {};  ///< A stop is requested when the client leaves or the server drops it.
};

struct Response {
  int status = 200;
  std::string body;
  std::string content_type = "application/json";
  Headers headers = {};
};

/// Answers one request: either `send`, or `begin_stream`, any number of `write` and `end_stream`.
/// Any thread may call it, and no call blocks. Calls after the client has left do nothing.
class Responder {
 public:
  virtual ~Responder() = default;

  virtual void send(Response response) = 0;

  /// Sends the header of a stream of server-sent events. `heartbeat` is repeated while the stream is silent.
  virtual void begin_stream(std::string heartbeat = kCommentHeartbeat) = 0;
  /// Queues whole events. A client that falls too far behind is dropped, and counts as departed.
  virtual void write(std::string events) = 0;
  virtual void end_stream() = 0;

  /// `notice` runs once, on the server's I/O thread, if the client leaves or has left before the answer is complete.
  /// A client that closes only its sending side has left too.
  virtual void on_departure(std::function<void()> notice) = 0;
};

}  // namespace tandem::http
