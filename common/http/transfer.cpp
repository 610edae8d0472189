#include "common/http/transfer.hpp"

#include <curl/curl.h>
#include <netinet/in.h>

#include <array>
#include <exception>
#include <memory>

#include "common/ascii.hpp"
#include "common/os/environment.hpp"

namespace tandem::http {
namespace {

using Cause = TransferError::Cause;
using CurlText = std::unique_ptr<char, decltype(&curl_free)>;

constexpr long kConnectSeconds = 10;
constexpr std::size_t kMaxErrorBytes = 1U << 20U;

template <typename Value>
Value info(CURL* curl, CURLINFO which) {
  Value value{};
  curl_easy_getinfo(curl, which, &value);
  return value;
}

/// libcurl's callbacks. It carries an exception past libcurl's C frames.
struct Receiver {
  static std::size_t receive(char* data, std::size_t /*one*/, std::size_t size, void* pointer) {
    auto& self = *static_cast<Receiver*>(pointer);
    try {
      self.take({data, size});
      return size;
    } catch (...) {
      self.failure = std::current_exception();
      return 0;
    }
  }

  static int progress(void* pointer, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    const Transfer& request = static_cast<Receiver*>(pointer)->request;
    return request.cancelled && request.cancelled() ? 1 : 0;
  }

  static curl_socket_t open_socket(void* pointer, curlsocktype /*purpose*/, curl_sockaddr* to) {
    const auto* four = reinterpret_cast<const std::uint8_t*>(&reinterpret_cast<sockaddr_in&>(to->addr).sin_addr);
    const std::uint8_t* six = reinterpret_cast<sockaddr_in6&>(to->addr).sin6_addr.s6_addr;
    const std::span address = to->family == AF_INET ? std::span(four, 4) : std::span(six, 16);
    if (!static_cast<Receiver*>(pointer)->request.may_connect(address)) return CURL_SOCKET_BAD;
    return ::socket(to->family, to->socktype | SOCK_CLOEXEC, to->protocol);
  }

  void take(std::string_view bytes) {
    const long status = info<long>(curl, CURLINFO_RESPONSE_CODE);
    if (request.sink && status / 100 == 2) {
      request.sink((status == 206 ? request.offset : 0) + received, bytes);
    } else if (request.max_bytes > 0 && received + bytes.size() > request.max_bytes) {
      throw TransferError(Cause::kTooLarge, curl_easy_strerror(CURLE_FILESIZE_EXCEEDED));
    } else if (status / 100 == 2 || received < kMaxErrorBytes) {
      body += bytes;
    }
    received += bytes.size();
  }

  CURL* curl;
  const Transfer& request;
  std::uint64_t received = 0;
  std::string body{};
  std::exception_ptr failure{};
};

bool is_loopback(const std::string& host) {
  const bool is_number = host.find_first_not_of("0123456789.") == std::string::npos;
  return (is_number && host.starts_with("127.")) || host == "localhost" || host == "::1";
}

void set_route(CURL* curl, const Transfer& request) {
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, request.follow_redirects ? 1L : 0L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
  if (request.direct || is_loopback(host_of(request.url))) curl_easy_setopt(curl, CURLOPT_PROXY, "");
  // The path that is built into libcurl leads nowhere once the programs have been moved to another host.
  if (const std::string bundle = certificate_bundle(); !bundle.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, bundle.c_str());
  }
  if (!request.token.empty()) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, request.token.c_str());
  }
}

void set_limits(CURL* curl, const Transfer& request) {
  const long stall_seconds = request.stall_timeout.count();
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, static_cast<long>(request.timeout.count()));
  curl_easy_setopt(curl, CURLOPT_MAXFILESIZE_LARGE, static_cast<curl_off_t>(request.max_bytes));
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, stall_seconds > 0 ? 1L : 0L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, stall_seconds);
  if (request.timeout.count() == 0) {
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, stall_seconds > 0 ? stall_seconds : kConnectSeconds);
  }
}

void set_callbacks(CURL* curl, Receiver& receiver) {
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L * 1024);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, Receiver::receive);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &receiver);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, Receiver::progress);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &receiver);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  if (!receiver.request.may_connect) return;
  curl_easy_setopt(curl, CURLOPT_OPENSOCKETFUNCTION, Receiver::open_socket);
  curl_easy_setopt(curl, CURLOPT_OPENSOCKETDATA, &receiver);
}

Cause cause_of(CURLcode code) {
  if (code == CURLE_OPERATION_TIMEDOUT) return Cause::kTimeout;
  if (code == CURLE_FILESIZE_EXCEEDED) return Cause::kTooLarge;
  const bool unreachable = code == CURLE_COULDNT_RESOLVE_HOST || code == CURLE_COULDNT_RESOLVE_PROXY ||
                           code == CURLE_COULDNT_CONNECT || code == CURLE_PEER_FAILED_VERIFICATION ||
                           code == CURLE_URL_MALFORMAT || code == CURLE_UNSUPPORTED_PROTOCOL;
  return unreachable ? Cause::kUnreachable : Cause::kOther;
}

}  // namespace

Answer transfer(const Transfer& request) {
  std::array<char, CURL_ERROR_SIZE> detail{};
  const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> json_type(
      curl_slist_append(nullptr, "Content-Type: application/json"), curl_slist_free_all);
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle(curl_easy_init(), curl_easy_cleanup);
  if (!handle || !json_type) throw TransferError(Cause::kOther, "libcurl cannot start");

  CURL* curl = handle.get();
  Receiver receiver{curl, request};
  set_route(curl, request);
  set_limits(curl, request);
  set_callbacks(curl, receiver);
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "tandem");
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());
  if (request.offset > 0) curl_easy_setopt(curl, CURLOPT_RANGE, (std::to_string(request.offset) + "-").c_str());
  if (!request.json.empty()) {
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, json_type.get());
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request.json.c_str());
  }

  const CURLcode code = curl_easy_perform(curl);
  if (receiver.failure) std::rethrow_exception(receiver.failure);
  if (code == CURLE_ABORTED_BY_CALLBACK) return {};
  if (code != CURLE_OK) {
    // The detailed text names addresses, which a request that guards them must not pass on.
    const bool detailed = detail[0] != '\0' && !request.may_connect;
    throw TransferError(cause_of(code), detailed ? detail.data() : curl_easy_strerror(code));
  }
  Answer answer{.status = static_cast<int>(info<long>(curl, CURLINFO_RESPONSE_CODE)),
                .body = std::move(receiver.body),
                .retry_after = std::chrono::seconds(info<curl_off_t>(curl, CURLINFO_RETRY_AFTER))};
  const char* next = info<char*>(curl, CURLINFO_REDIRECT_URL);  // libcurl gives any answer's Location.
  if (next != nullptr && answer.status / 100 == 3) answer.redirect = next;
  for (curl_header* header = nullptr; (header = curl_easy_nextheader(curl, CURLH_HEADER, -1, header)) != nullptr;) {
    answer.headers.emplace(to_lower(header->name), header->value);
  }
  return answer;
}

std::string host_of(const std::string& url) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parts(curl_url(), curl_url_cleanup);
  char* part = nullptr;
  if (url.find('\0') != std::string::npos || curl_url_set(parts.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK ||
      curl_url_get(parts.get(), CURLUPART_HOST, &part, 0) != CURLUE_OK) {
    return {};
  }
  const std::string host = to_lower(CurlText(part, curl_free).get());
  return host.starts_with('[') ? host.substr(1, host.size() - 2) : host;
}

std::string escape_path(std::string_view path) {
  std::string escaped;
  for (const char& letter : path) {
    escaped += letter == '/' ? "/" : CurlText(curl_easy_escape(nullptr, &letter, 1), curl_free).get();
  }
  return escaped;
}

}  // namespace tandem::http
