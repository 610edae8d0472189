#include "common/http/connection.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <boost/asio/post.hpp>
#include <utility>

#include "common/ascii.hpp"
#include "common/http/content_encoding.hpp"

namespace tandem::http {
namespace asio = boost::asio;
using boost::system::error_code;

namespace {

/// Closing with unread input resets the connection and can destroy the answer, so input is discarded this long first.
constexpr std::chrono::seconds kLinger{2};
/// A body has advanced when this much more of it has come, so a client cannot hold a connection byte by byte.
constexpr std::size_t kBodyStride = 4096;

constexpr const char* kTooManyBodies = "the server is receiving too many large requests; try again later";
constexpr const char* kOutOfMemory =
    "the server has too little memory for this request; try again, or send a smaller one";

bool matches(std::string_view pattern, std::string_view path) {
  return pattern.ends_with('*') ? path.starts_with(pattern.substr(0, pattern.size() - 1)) : path == pattern;
}

bool is_slow(const Site& site, const Request& request) {
  return request.method == "POST" || std::ranges::any_of(site.routes, [&request](const Route& route) {
           return route.slow && matches(route.path, request.path);
         });
}

Response error_response(const Site& site, const std::string& path, int status, const std::string& message) {
  if (site.error) return site.error(path, status, message);
  return {.status = status, .body = message + "\n", .content_type = "text/plain"};
}

void route(const Site& site, const Request& request, const std::shared_ptr<Responder>& responder) {
  std::string allowed;
  for (const Route& candidate : site.routes) {
    if (!matches(candidate.path, request.path)) continue;
    if (candidate.method == request.method || (candidate.method == "GET" && request.method == "HEAD")) {
      candidate.handler(request, responder);
      return;
    }
    allowed += (allowed.empty() ? "" : ", ") + candidate.method;
  }
  if (allowed.empty()) {
    responder->send(error_response(site, request.path, 404, "there is no route " + request.path));
    return;
  }
  Response response = error_response(site, request.path, 405, fmt::format("{} takes {}", request.path, allowed));
  response.headers["Allow"] = allowed;
  responder->send(std::move(response));
}

}  // namespace

/// Carries a handler's calls over to the I/O thread.
class Connection::Exchange final : public Responder {
 public:
  explicit Exchange(Connection& connection)
      : context_(connection.context_.shared_from_this()),
        connection_(connection.weak_from_this()),
        number_(connection.exchanges_) {}
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange() override { abandon(); }

  /// `buffered` is the request's share of the context's `buffered_bytes`, which unpacking adds to.
  void handle(Request& request, std::size_t& buffered, const std::shared_ptr<Responder>& self) {
    try {
      unpack(request, buffered);
      route(context_->site, request, self);
    } catch (const ProtocolError& error) {
      send(error_response(context_->site, request.path, error.status(), error.what()));
    } catch (const std::bad_alloc&) {
      send(error_response(context_->site, request.path, 503, kOutOfMemory));
    } catch (const std::exception& error) {
      if (request.cancelled.stop_requested()) return;  // The handler has given up its work for that reason.
      spdlog::error("{} {} failed: {}", request.method, request.path, error.what());
      abandon();
    }
  }

  void send(Response response) override {
    post([response = std::move(response)](Connection& c) mutable { c.send(std::move(response)); });
  }
  void begin_stream(std::string heartbeat) override {
    post([heartbeat = std::move(heartbeat)](Connection& c) { c.begin_stream(heartbeat); });
  }
  void write(std::string events) override {
    post([events = std::move(events)](Connection& c) { c.write_events(events); });
  }
  void end_stream() override { post(&Connection::end_stream); }

  void on_departure(std::function<void()> notice) override {
    asio::post(context_->io, [weak = connection_, number = number_, notice = std::move(notice), done = done_] {
      const auto connection = weak.lock();
      if (connection && connection->exchanges_ == number && connection->answering()) {
        connection->departure_notice_ = notice;
      } else if (!*done) {
        notice();
      }
    });
  }

 private:
  void unpack(Request& request, std::size_t& buffered) const {
    const auto encoding = request.headers.find("content-encoding");
    if (request.method != "POST" || encoding == request.headers.end() || request.body.empty()) return;
    // Some clients name their character set here.
    if (const std::string name = to_lower(encoding->second); name.empty() || name == "identity" || name == "utf-8")
      return;
    const Limits& limits = context_->limits;
    const std::string packed = std::exchange(request.body, {});
    unpack_body(encoding->second, packed, [&](std::string_view piece) {
      if (request.body.size() + piece.size() > limits.body_bytes) {
        throw ProtocolError(413, fmt::format("the request's body unpacks to more than {} bytes", limits.body_bytes));
      }
      buffered += piece.size();
      if ((context_->buffered_bytes += piece.size()) > limits.buffered_bytes) throw ProtocolError(429, kTooManyBodies);
      request.body += piece;
    });
  }

  void abandon() { post(&Connection::abandon); }

  void post(std::function<void(Connection&)> action) {
    asio::post(context_->io, [weak = connection_, number = number_, action = std::move(action), done = done_] {
      const auto connection = weak.lock();
      if (!connection || connection->exchanges_ != number || !connection->answering()) return;
      try {
        action(*connection);
      } catch (const std::bad_alloc&) {
        connection->close();
      }
      *done = !connection->answering() && connection->phase_ != Phase::kClosed;
    });
  }

  std::shared_ptr<Context> context_;
  std::weak_ptr<Connection> connection_;
  std::uint64_t number_;
  std::shared_ptr<bool> done_ = std::make_shared<bool>(false);  ///< The answer is complete. For the I/O thread.
};

Connection::Connection(Context& context, asio::ip::tcp::socket socket)
    : context_(context), socket_(std::move(socket)), read_timer_(context.io), write_timer_(context.io) {}

void Connection::start() {
  context_.connections.insert(shared_from_this());
  if (++context_.open_connections > context_.limits.connections) {
    refuse(error_response(context_.site, path_, 429, "the server has too many open connections; try again later"));
  } else {
    await_request();
  }
}

void Connection::drain() {
  keep_alive_ = false;
  if (phase_ == Phase::kHeader || phase_ == Phase::kLingering) close();
}

void Connection::close() {
  if (phase_ == Phase::kClosed) return;
  const auto self = shared_from_this();
  phase_ = Phase::kClosed;
  error_code ignored;
  std::ignore = socket_.close(ignored);
  read_timer_.cancel();
  write_timer_.cancel();
  release_buffered();
  closed_.request_stop();
  if (const auto notice = std::exchange(departure_notice_, nullptr)) notice();
  context_.connections.erase(self);
  --context_.open_connections;
}

// ---- Reading ----

void Connection::await_request() {
  phase_ = Phase::kHeader;
  head_only_ = false;
  path_.clear();
  site_headers_.clear();
  ++exchanges_;
  parser_.emplace(context_.limits);
  arm(read_timer_, context_.limits.idle_timeout, &Connection::close);
  parse();
  read();
}

void Connection::read() {
  // Pipelined requests wait in `input_`. When it is full, the rest waits in the socket.
  if (reading_ || phase_ == Phase::kClosed || input_.size() > context_.limits.header_bytes) return;
  reading_ = true;
  socket_.async_read_some(asio::buffer(read_buffer_), [this, self = shared_from_this()](error_code error, size_t size) {
    reading_ = false;
    if (error) {
      close();
      return;
    }
    if (phase_ != Phase::kLingering) input_.append(read_buffer_.data(), size);
    parse();
    read();
  });
}

void Connection::parse() {
  try {
    if (phase_ == Phase::kHeader && parser_->read_header(input_)) accept_header();
    if (phase_ == Phase::kBody) accept_body();
  } catch (const ProtocolError& error) {
    refuse(error_response(context_.site, path_, error.status(), error.what()));
  } catch (const std::bad_alloc&) {
    parser_.reset();
    refuse(error_response(context_.site, path_, 503, kOutOfMemory));
  }
}

void Connection::accept_header() {
  request_ = parser_->header();
  if (context_.site.mend_path) request_.path = context_.site.mend_path(request_.path);
  if (context_.site.headers) site_headers_ = context_.site.headers(request_);
  path_ = request_.path;
  head_only_ = request_.method == "HEAD";
  keep_alive_ = keep_alive_ && parser_->keep_alive();
  chunked_ = parser_->understands_chunks();
  if (auto refusal = context_.site.gate ? context_.site.gate(request_) : std::nullopt) {
    refuse(*std::move(refusal));
    return;
  }
  if (parser_->expects_continue()) queue(format_head(100, {}));
  phase_ = Phase::kBody;
  arm(read_timer_, context_.limits.io_timeout, &Connection::close);
}

void Connection::accept_body() {
  const std::size_t available = input_.size();
  const bool complete = parser_->read_body(input_);
  const std::size_t used = available - input_.size();
  buffered_ += used;
  if ((context_.buffered_bytes += used) > context_.limits.buffered_bytes && used > 0) {
    throw ProtocolError(429, kTooManyBodies);
  }
  if (complete) {
    dispatch();
  } else if (buffered_ / kBodyStride > (buffered_ - used) / kBodyStride) {
    arm(read_timer_, context_.limits.io_timeout, &Connection::close);
  }
}

void Connection::dispatch() {
  phase_ = Phase::kHandling;
  read_timer_.expires_at(asio::steady_timer::time_point::max());
  request_.body = parser_->take_body();
  request_.cancelled = closed_.get_token();
  const bool slow = is_slow(context_.site, request_);
  auto handler = [&context = context_, exchange = std::make_shared<Exchange>(*this), request = std::move(request_),
                  buffered = std::exchange(buffered_, 0)]() mutable {
    exchange->handle(request, buffered, exchange);
    context.buffered_bytes -= buffered;
  };
  if (slow) {
    context_.handlers.post(std::move(handler));
  } else {
    asio::post(context_.io, std::move(handler));
  }
}

/// Answers a request that was not read to its end.
void Connection::refuse(Response response) {
  release_buffered();
  parser_.reset();
  keep_alive_ = false;
  phase_ = Phase::kHandling;
  send(std::move(response));
}

void Connection::release_buffered() { context_.buffered_bytes -= std::exchange(buffered_, 0); }

// ---- Answering ----

void Connection::send(Response response) {
  if (phase_ != Phase::kHandling) return;
  phase_ = Phase::kFlushing;
  departure_notice_ = nullptr;
  response.headers["Content-Type"] = response.content_type;
  response.headers["Content-Length"] = std::to_string(response.body.size());
  queue_head(response.status, std::move(response.headers));
  queue(head_only_ ? std::string_view() : response.body);
}

void Connection::begin_stream(std::string heartbeat) {
  if (phase_ != Phase::kHandling) return;
  heartbeat_ = std::move(heartbeat);
  phase_ = Phase::kStreaming;
  // X-Accel-Buffering keeps nginx from holding events back.
  Headers headers{{"Content-Type", "text/event-stream"}, {"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}};
  if (chunked_) headers["Transfer-Encoding"] = "chunked";
  keep_alive_ = keep_alive_ && chunked_;
  queue_head(200, std::move(headers));
  flush();
}

void Connection::write_events(const std::string& events) {
  if (phase_ != Phase::kStreaming || events.empty()) return;
  if (output_.size() > context_.limits.unsent_bytes) {
    close();
  } else {
    queue(chunked_ ? format_chunk(events) : events);
  }
}

void Connection::end_stream() {
  if (phase_ != Phase::kStreaming) return;
  phase_ = Phase::kFlushing;
  departure_notice_ = nullptr;
  queue(chunked_ ? format_chunk("") : "");
}

/// The handler will never complete its answer. A stream is cut, so that the client can tell.
void Connection::abandon() {
  if (phase_ == Phase::kStreaming) {
    close();
  } else {
    send(error_response(context_.site, path_, 500, "the request failed; the server's log says why"));
  }
}

void Connection::heartbeat() { write_events(heartbeat_); }

// ---- Writing ----

void Connection::queue_head(int status, Headers headers) {
  headers.insert(site_headers_.begin(), site_headers_.end());
  headers["Connection"] = keep_alive_ ? "keep-alive" : "close";
  output_ += format_head(status, headers);
}

void Connection::queue(std::string_view bytes) {
  output_ += bytes;
  flush();
}

void Connection::flush() {
  if (writing_ || phase_ == Phase::kClosed) return;
  if (sent_ == sending_.size()) {
    sending_ = std::exchange(output_, {});
    sent_ = 0;
  }
  if (sending_.empty()) {
    arm(write_timer_, context_.limits.heartbeat, &Connection::heartbeat);
    if (phase_ == Phase::kFlushing) finish_answer();
    return;
  }
  writing_ = true;
  arm(write_timer_, context_.limits.io_timeout, &Connection::close);
  socket_.async_write_some(asio::buffer(sending_) + sent_,
                           [this, self = shared_from_this()](error_code error, size_t size) {
                             writing_ = false;
                             sent_ += size;
                             if (error) close();
                             flush();
                           });
}

void Connection::finish_answer() {
  if (keep_alive_) {
    await_request();
    return;
  }
  phase_ = Phase::kLingering;
  input_.clear();
  error_code ignored;
  std::ignore = socket_.shutdown(asio::socket_base::shutdown_send, ignored);
  arm(read_timer_, kLinger, &Connection::close);
  read();
}

void Connection::arm(asio::steady_timer& timer, std::chrono::milliseconds delay, Action action) {
  timer.expires_after(delay);
  timer.async_wait([self = shared_from_this(), &timer, due = timer.expiry(), action](error_code error) {
    // A wait that had already ended when the timer was set again reports no error.
    if (!error && timer.expiry() == due) std::invoke(action, *self);
  });
}

}  // namespace tandem::http
