#include "common/http/wire.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/status.hpp>
#include <boost/beast/http/string_body.hpp>
#include <cctype>

namespace tandem::http {
namespace beast = boost::beast;

namespace {

constexpr unsigned kHttp11 = 11;

std::string lower_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
  return text;
}

ProtocolError explain(const beast::error_code& error, const Limits& limits) {
  if (error == beast::http::error::header_limit) {
    return {431, fmt::format("the request's header is larger than {} bytes", limits.header_bytes)};
  }
  if (error == beast::http::error::body_limit) {
    return {413, fmt::format("the request's body is larger than {} bytes", limits.body_bytes)};
  }
  return {400, "the request is not valid HTTP: " + error.message()};
}

}  // namespace

struct RequestParser::State {
  Limits limits;
  beast::http::request_parser<beast::http::string_body> parser;
};

RequestParser::RequestParser(const Limits& limits) : state_(std::make_unique<State>()) {
  state_->limits = limits;
  state_->parser.header_limit(static_cast<std::uint32_t>(limits.header_bytes));
  state_->parser.body_limit(limits.body_bytes);
}

RequestParser::~RequestParser() = default;

/// Returns whether the parser got any further.
bool RequestParser::consume(std::string& input) {
  if (input.empty()) return false;
  beast::error_code error;
  const std::size_t used = state_->parser.put(boost::asio::const_buffer(input.data(), input.size()), error);
  input.erase(0, used);
  if (error && error != beast::http::error::need_more) throw explain(error, state_->limits);
  // A chunk's size line and the trailer have no limit of their own.
  if (error && input.size() > state_->limits.header_bytes) {
    throw explain(beast::http::error::header_limit, state_->limits);
  }
  return !error;
}

bool RequestParser::read_header(std::string& input) {
  while (!state_->parser.is_header_done()) {
    if (!consume(input)) return false;
  }
  return true;
}

bool RequestParser::read_body(std::string& input) {
  state_->parser.eager(true);
  while (!state_->parser.is_done()) {
    if (!consume(input)) return false;
  }
  return true;
}

Request RequestParser::header() const {
  const auto& message = state_->parser.get();
  const std::string_view target = message.target();
  Request request;
  request.method = message.method_string();
  request.path = target.substr(0, target.find('?'));
  if (request.path.size() < target.size()) request.query = target.substr(request.path.size() + 1);
  for (const auto& field : message) request.headers.emplace(lower_case(field.name_string()), field.value());
  return request;
}

bool RequestParser::keep_alive() const { return state_->parser.keep_alive(); }

bool RequestParser::expects_continue() const {
  return beast::iequals(state_->parser.get()[beast::http::field::expect], "100-continue");
}

bool RequestParser::understands_chunks() const { return state_->parser.get().version() >= kHttp11; }

std::string RequestParser::take_body() { return std::move(state_->parser.get().body()); }

std::string format_head(int status, const Headers& headers) {
  const std::string_view reason = beast::http::obsolete_reason(beast::http::int_to_status(status));
  std::string head = fmt::format("HTTP/1.1 {} {}\r\n", status, reason);
  for (const auto& [name, value] : headers) head += fmt::format("{}: {}\r\n", name, value);
  return head + "\r\n";
}

std::string format_chunk(std::string_view data) { return fmt::format("{:x}\r\n{}\r\n", data.size(), data); }

}  // namespace tandem::http
