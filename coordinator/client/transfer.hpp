// One HTTP request, as a client.
#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <string_view>

namespace tandem::client {

struct Transfer {
  std::string url;
  std::string api_key{};
  std::string json{};                    ///< With a body it is a POST.
  std::chrono::milliseconds timeout{0};  ///< 0 waits for ever.
  bool direct = false;                   ///< Ignore the environment's proxies, as for loopback.
  /// Takes the body of a 200 as it comes, instead of the Answer. What it throws is passed on.
  std::function<void(std::string_view)> sink{};
  std::function<bool()> cancelled{};  ///< Asked at least once a second.
};

struct Answer {
  int status = 0;  ///< 0 if it was cancelled.
  std::string body;
};

/// Throws Error if the server cannot be reached, or breaks off.
Answer transfer(const Transfer& request);

}  // namespace tandem::client
