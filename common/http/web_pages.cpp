#include "common/http/web_pages.hpp"

#include <algorithm>
#include <array>
#include <string_view>

#include "common/ascii.hpp"

namespace tandem::http {
namespace {

std::string lower_header(const Request& request, std::string_view name) {
  const auto found = request.headers.find(name);
  return found == request.headers.end() ? "" : to_lower(found->second);
}

/// Whether no DNS server has a say in where it leads. A browser takes a name of digits and dots for an address.
bool is_fixed_host(std::string_view host) {
  const std::string_view name = host.substr(0, host.find(':'));
  return name == "localhost" || name.ends_with(".localhost") || name.starts_with('[') ||
         name.find_first_not_of("0123456789.") == std::string_view::npos;
}

/// Node's fetch sends Sec-Fetch-Mode too, and PowerShell calls itself Mozilla, so neither counts.
bool looks_like_browser(const Request& request) {
  const std::string agent = lower_header(request, "user-agent");
  if (agent.find("electron/") != std::string::npos) return false;
  return agent.find("gecko") != std::string::npos || request.headers.contains("referer") ||
         request.headers.contains("sec-fetch-site");
}

}  // namespace

bool is_from_desktop_app(const Request& request) {
  constexpr std::array kSchemes{"app://",         "capacitor://",      "file://", "tauri://",
                                "vscode-file://", "vscode-webview://", "wails://"};
  // On Windows, an app's own scheme becomes a host name.
  constexpr std::array kOnWindows{"http://tauri.localhost", "https://tauri.localhost", "http://wails.localhost"};
  const std::string origin = lower_header(request, "origin");
  return std::ranges::any_of(kSchemes, [&](const char* scheme) { return origin.starts_with(scheme); }) ||
         std::ranges::count(kOnWindows, origin) > 0;
}

bool is_from_foreign_page(const Request& request) {
  const std::string origin = lower_header(request, "origin");
  const std::string host = lower_header(request, "host");
  // A browser leaves the origin out only when a page reads from its own.
  if (origin.empty()) {
    return (request.method == "GET" || request.method == "HEAD") && !is_fixed_host(host) && looks_like_browser(request);
  }
  if (is_from_desktop_app(request)) return false;
  if (!origin.starts_with("http") && origin != "null") return false;
  return !is_fixed_host(host) || origin != "http://" + host;
}

}  // namespace tandem::http
