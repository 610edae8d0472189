// One HTTP or HTTPS request, as a client.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "common/error.hpp"
#include "common/http/message.hpp"

namespace tandem::http {

struct Transfer {
  /// Takes the next bytes of a body, and their offset in the whole file. What it throws is passed on.
  using Sink = std::function<void(std::uint64_t offset, std::string_view bytes)>;

  std::string url;
  std::string token{};       ///< A bearer token. It does not follow a redirect to another scheme, host or port.
  std::string json{};        ///< With a body it is a POST.
  std::uint64_t offset = 0;  ///< Asks for the file from here on. A server that cannot resume sends it from 0.
  bool follow_redirects = false;
  bool direct = false;  ///< Ignores the environment's proxies, as a request to loopback always does.

  // For these limits, 0 means none.
  std::chrono::milliseconds timeout{0};
  std::chrono::seconds stall_timeout{0};  ///< The longest wait for the connection, or for the next byte.
  std::size_t max_bytes = 0;              ///< Of `Answer::body`.

  /// Judges each IP address, of 4 or 16 bytes, just before it is used. A name cannot resolve differently in between.
  std::function<bool(std::span<const std::uint8_t>)> may_connect{};
  Sink sink{};                        ///< Takes a successful answer's body as it comes, in place of `Answer::body`.
  std::function<bool()> cancelled{};  ///< Asked at least once a second.
};

struct Answer {
  int status = 0;  ///< 0 if it was cancelled.
  std::string body{};
  Headers headers{};                    ///< Names are in lower case.
  std::string redirect{};               ///< The whole URL of a redirect that was not followed.
  std::chrono::seconds retry_after{0};  ///< From the header of that name, which may also be a date.
};

/// No whole answer came. The text is libcurl's.
class TransferError : public Error {
 public:
  enum class Cause : std::uint8_t { kUnreachable, kTimeout, kTooLarge, kOther };

  TransferError(Cause what_happened, const std::string& text) : Error(text), cause(what_happened) {}

  Cause cause;
};

/// Throws TransferError. An answer with any status is returned.
Answer transfer(const Transfer& request);

/// In lower case, and without the brackets of an IPv6 address. Empty if the URL is malformed.
std::string host_of(const std::string& url);

/// Percent-encodes all but the slashes.
std::string escape_path(std::string_view path);

}  // namespace tandem::http
