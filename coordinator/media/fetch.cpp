#include "coordinator/media/fetch.hpp"

#include <curl/curl.h>
#include <fmt/format.h>
#include <netinet/in.h>
#include <strings.h>

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <utility>

#include "common/error.hpp"

namespace tandem::media {
namespace {

constexpr int kMaxRedirects = 5;

/// The addresses whose first `bits` are those of `prefix`.
struct Block {
  [[nodiscard]] bool holds(const std::uint8_t* address) const {
    const int whole = bits / 8;
    return std::equal(address, address + whole, prefix.begin()) &&
           (bits % 8 == 0 || (address[whole] ^ prefix[whole]) >> (8 - bits % 8) == 0);
  }

  std::array<std::uint8_t, 12> prefix;
  int bits;
};

// From IANA's registries of special-purpose addresses.
constexpr auto kSpecialV4 = std::to_array<Block>({{{0}, 8},
                                                  {{10}, 8},
                                                  {{100, 64}, 10},
                                                  {{127}, 8},
                                                  {{169, 254}, 16},
                                                  {{172, 16}, 12},
                                                  {{192, 0, 0}, 24},
                                                  {{192, 0, 2}, 24},
                                                  {{192, 88, 99}, 24},
                                                  {{192, 168}, 16},
                                                  {{198, 18}, 15},
                                                  {{198, 51, 100}, 24},
                                                  {{203, 0, 113}, 24},
                                                  {{224}, 3}});
constexpr Block kGlobalV6{{0x20}, 3};
/// Protocol assignments with Teredo, documentation, 6to4, and documentation again.
constexpr auto kSpecialV6 =
    std::to_array<Block>({{{0x20, 0x01}, 23}, {{0x20, 0x01, 0x0D, 0xB8}, 32}, {{0x20, 0x02}, 16}, {{0x3F, 0xFF}, 20}});
/// Mapped and NAT64 addresses, which end in an IPv4 address.
constexpr auto kWrappedV4 =
    std::to_array<Block>({{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xFF, 0xFF}, 96}, {{0, 0x64, 0xFF, 0x9B}, 96}});

bool any_holds(const auto& blocks, const std::uint8_t* address) {
  return std::ranges::any_of(blocks, [&](const Block& block) { return block.holds(address); });
}

/// An IPv6 address comes without its brackets.
std::string host_of(CURLU* url) {
  char* part = nullptr;
  if (curl_url_get(url, CURLUPART_HOST, &part, 0) != CURLUE_OK) throw Error("its URL has no host");
  std::string host = std::unique_ptr<char, decltype(&curl_free)>(part, curl_free).get();
  return host.starts_with('[') ? host.substr(1, host.size() - 2) : host;
}

/// One GET. Redirects are left to the caller, as each host must be judged by its own name.
class Transfer {
 public:
  Transfer(const std::string& url, const FetchRules& rules) : rules_(rules) {
    if (!curl_ || !url_) throw Error("libcurl cannot start");
    if (url.find('\0') != std::string::npos || curl_url_set(url_.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) {
      throw Error("its URL is malformed");
    }
    host_ = host_of(url_.get());
    may_be_private_ = std::ranges::any_of(
        rules.private_hosts, [&](const std::string& name) { return ::strcasecmp(name.c_str(), host_.c_str()) == 0; });
  }

  /// Returns the URL that the server points to instead, if it does.
  std::optional<std::string> run(Clock::time_point deadline) {
    const long milliseconds = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
    CURL* curl = curl_.get();
    curl_easy_setopt(curl, CURLOPT_CURLU, url_.get());
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_PROXY, "");  // A proxy would hide the address that is reached.
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "tandem");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, std::max(milliseconds, 1L));
    curl_easy_setopt(curl, CURLOPT_MAXFILESIZE_LARGE, static_cast<curl_off_t>(rules_.max_bytes));
    curl_easy_setopt(curl, CURLOPT_OPENSOCKETFUNCTION, open_socket);
    curl_easy_setopt(curl, CURLOPT_OPENSOCKETDATA, this);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, this);
    if (!rules_.certificates.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, rules_.certificates.c_str());

    if (const CURLcode result = curl_easy_perform(curl); result != CURLE_OK) throw Error(explain(result));
    const char* next = nullptr;
    curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &next);
    return status() / 100 == 3 && next != nullptr ? std::optional<std::string>(next) : std::nullopt;
  }

  std::string take_body() { return std::move(body_); }

 private:
  /// Judges the address that is about to be used, so a name cannot resolve differently after a check.
  static curl_socket_t open_socket(void* pointer, curlsocktype /*purpose*/, curl_sockaddr* to) {
    auto& self = *static_cast<Transfer*>(pointer);
    if (self.may_be_private_ || is_public_address(to->addr)) {
      return ::socket(to->family, to->socktype | SOCK_CLOEXEC, to->protocol);
    }
    self.refused_address_ = true;
    return CURL_SOCKET_BAD;
  }

  static std::size_t receive(char* data, std::size_t /*one*/, std::size_t size, void* pointer) {
    auto& self = *static_cast<Transfer*>(pointer);
    if (self.body_.size() + size > self.rules_.max_bytes) return 0;
    self.body_.append(data, size);
    return size;
  }

  [[nodiscard]] long status() const {
    long code = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &code);
    return code;
  }

  [[nodiscard]] std::string explain(CURLcode result) const {
    if (result == CURLE_COULDNT_CONNECT && refused_address_) {
      return fmt::format("{:.100} has a private address; send it inline, or name the host in --vision-url-hosts",
                         host_);
    }
    if (result == CURLE_FILESIZE_EXCEEDED || result == CURLE_WRITE_ERROR) {
      return fmt::format("it has more than {} bytes, the limit that --vision-url-mib sets", rules_.max_bytes);
    }
    if (result == CURLE_OPERATION_TIMEDOUT) {
      return fmt::format("it did not arrive within {} s, the limit that --vision-url-seconds sets",
                         std::chrono::duration<double>(rules_.timeout).count());
    }
    const std::string cause = status() >= 400 ? fmt::format("HTTP {}", status()) : curl_easy_strerror(result);
    return fmt::format("fetching it from {:.100} failed ({}); check the URL, or send it inline", host_, cause);
  }

  const FetchRules& rules_;
  std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> url_{curl_url(), curl_url_cleanup};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl_{curl_easy_init(), curl_easy_cleanup};
  std::string host_;
  bool may_be_private_ = false;
  bool refused_address_ = false;
  std::string body_;
};

}  // namespace

bool is_web_url(std::string_view source) {
  const std::string start(source.substr(0, 8));
  return ::strncasecmp(start.c_str(), "http://", 7) == 0 || ::strcasecmp(start.c_str(), "https://") == 0;
}

bool is_public_address(const sockaddr& address) {
  if (address.sa_family == AF_INET) {
    const in_addr& number = reinterpret_cast<const sockaddr_in&>(address).sin_addr;
    return !any_holds(kSpecialV4, reinterpret_cast<const std::uint8_t*>(&number));
  }
  if (address.sa_family != AF_INET6) return false;
  const std::uint8_t* bytes = reinterpret_cast<const sockaddr_in6&>(address).sin6_addr.s6_addr;
  if (any_holds(kWrappedV4, bytes)) return !any_holds(kSpecialV4, bytes + 12);
  return kGlobalV6.holds(bytes) && !any_holds(kSpecialV6, bytes);
}

std::string fetch(std::string url, const FetchRules& rules) {
  if (!rules.allowed) throw Error("it is a URL; send it inline as base64, or start the server with --vision-urls");
  const Clock::time_point deadline = Clock::now() + rules.timeout;
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    Transfer transfer(url, rules);
    std::optional<std::string> next = transfer.run(deadline);
    if (!next) return transfer.take_body();
    if (!is_web_url(*next)) throw Error("its URL redirects to one that is not http or https");
    url = std::move(*next);
  }
  throw Error(fmt::format("its URL redirects more than {} times", kMaxRedirects));
}

}  // namespace tandem::media
