#include "coordinator/media/fetch.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "common/ascii.hpp"
#include "common/http/transfer.hpp"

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

/// One GET. Redirects are left to the caller, as each host must be judged by its own name.
http::Answer get(const std::string& url, const FetchRules& rules, Clock::time_point deadline,
                 const std::stop_token& cancelled) {
  const std::string host = http::host_of(url);
  if (host.empty()) throw Error("its URL is malformed");
  const bool may_be_private = std::ranges::count(rules.private_hosts, host, to_lower) > 0;
  bool refused_address = false;
  const auto may_connect = [&](std::span<const std::uint8_t> address) {
    const bool allowed = may_be_private || is_public_address(address);
    refused_address = refused_address || !allowed;
    return allowed;
  };
  const auto time_left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
  std::string cause;
  try {
    http::Answer answer = http::transfer({.url = url,
                                          .direct = true,  // A proxy would hide the address that is reached.
                                          .timeout = std::max(time_left, std::chrono::milliseconds(1)),
                                          .max_bytes = rules.max_bytes,
                                          .may_connect = may_connect,
                                          .cancelled = [&cancelled] { return cancelled.stop_requested(); }});
    if (answer.status == 0) throw Error("its client has left");
    if (answer.status < 400) return answer;
    cause = fmt::format("HTTP {}", answer.status);
  } catch (const http::TransferError& error) {
    using enum http::TransferError::Cause;
    if (error.cause == kUnreachable && refused_address) {
      throw Error(
          fmt::format("{:.100} has a private address; send it inline, or name the host in --vision-url-hosts", host));
    }
    if (error.cause == kTooLarge) {
      throw Error(fmt::format("it has more than {} bytes, the limit that --vision-url-mib sets", rules.max_bytes));
    }
    if (error.cause == kTimeout) {
      throw Error(fmt::format("it did not arrive within {} s, the limit that --vision-url-seconds sets",
                              std::chrono::duration<double>(rules.timeout).count()));
    }
    cause = error.what();
  }
  throw Error(fmt::format("fetching it from {:.100} failed ({}); check the URL, or send it inline", host, cause));
}

}  // namespace

bool is_web_url(std::string_view source) {
  const std::string start = to_lower(source.substr(0, 8));
  return start.starts_with("http://") || start == "https://";
}

bool is_public_address(std::span<const std::uint8_t> address) {
  if (address.size() == 4 || any_holds(kWrappedV4, address.data()))
    return !any_holds(kSpecialV4, address.last(4).data());
  return kGlobalV6.holds(address.data()) && !any_holds(kSpecialV6, address.data());
}

std::string fetch(std::string url, const FetchRules& rules, const std::stop_token& cancelled) {
  if (!rules.allowed) throw Error("it is a URL; send it inline as base64, or start the server with --vision-urls");
  const Clock::time_point deadline = Clock::now() + rules.timeout;
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    http::Answer answer = get(url, rules, deadline, cancelled);
    if (answer.redirect.empty()) return std::move(answer.body);
    if (!is_web_url(answer.redirect)) throw Error("its URL redirects to one that is not http or https");
    url = std::move(answer.redirect);
  }
  throw Error(fmt::format("its URL redirects more than {} times", kMaxRedirects));
}

}  // namespace tandem::media
