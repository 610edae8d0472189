// HTTP/1.1 as bytes, with no sockets.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "common/error.hpp"
#include "common/http/message.hpp"
#include "common/http/server.hpp"

namespace tandem::http {

/// A request that cannot be read to its end, so that the connection must close after the answer.
class ProtocolError : public Error {
 public:
  ProtocolError(int status, const std::string& message) : Error(message), status_(status) {}
  [[nodiscard]] int status() const { return status_; }

 private:
  int status_;
};

/// Parses one request as its bytes arrive.
class RequestParser {
 public:
  explicit RequestParser(const Limits& limits);
  ~RequestParser();
  RequestParser(const RequestParser&) = delete;
  RequestParser& operator=(const RequestParser&) = delete;

  /// Each removes what it can use from the front of `input`, and says whether its part is complete.
  /// They throw ProtocolError.
  bool read_header(std::string& input);
  bool read_body(std::string& input);

  /// These need a complete header.
  [[nodiscard]] Request header() const;
  [[nodiscard]] bool keep_alive() const;
  [[nodiscard]] bool expects_continue() const;
  [[nodiscard]] bool understands_chunks() const;

  std::string take_body();

 private:
  struct State;
  bool consume(std::string& input);

  std::unique_ptr<State> state_;
};

/// The status line, the headers and the empty line.
std::string format_head(int status, const Headers& headers);

/// An empty chunk ends the body.
std::string format_chunk(std::string_view data);

}  // namespace tandem::http
