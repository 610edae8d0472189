#include "tests/coordinator/hub/mock_hub.hpp"

#include <fmt/format.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <iterator>
#include <stdexcept>

namespace tandem::hub {
namespace {

bool contains(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

/// The number that follows `marker`, or 0.
std::size_t number_after(const std::string& text, const std::string& marker) {
  return contains(text, marker) ? std::stoul(text.substr(text.find(marker) + marker.size())) : 0;
}

std::string reply(int status, const std::string& body, const std::string& headers = {}) {
  return fmt::format("HTTP/1.1 {} -\r\nConnection: close\r\nContent-Length: {}\r\n{}\r\n{}", status, body.size(),
                     headers, body);
}

}  // namespace

MockHub::MockHub() : listener_(socket(AF_INET, SOCK_STREAM, 0)) {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof(address);
  if (bind(listener_, generic, size) != 0 || listen(listener_, 8) != 0 || getsockname(listener_, generic, &size) != 0) {
    throw std::runtime_error("cannot listen on loopback");
  }
  url_ = fmt::format("http://127.0.0.1:{}", ntohs(address.sin_port));
  thread_ = std::thread([this] { serve(); });
}

MockHub::~MockHub() {
  shutdown(listener_, SHUT_RDWR);
  thread_.join();
  close(listener_);
}

void MockHub::change(const std::function<void(State&)>& edit) {
  const std::lock_guard lock(mutex_);
  edit(state_);
}

int MockHub::count(const std::string& text) {
  const std::lock_guard lock(mutex_);
  return static_cast<int>(std::ranges::count_if(state_.requests, [&](const auto& r) { return contains(r, text); }));
}

void MockHub::serve() {
  for (int connection = 0; (connection = accept(listener_, nullptr, nullptr)) >= 0; close(connection)) {
    std::string request;
    for (char byte = 0; !request.ends_with("\r\n\r\n") && read(connection, &byte, 1) == 1;) request += byte;
    const std::string response = answer(request);
    send(connection, response.data(), response.size(), MSG_NOSIGNAL);
  }
}

std::string MockHub::answer(const std::string& request) {
  const std::lock_guard lock(mutex_);
  state_.requests.push_back(request);
  const std::string& token = state_.required_token;
  if (!token.empty() && !contains(request, "Authorization: Bearer " + token + "\r\n")) return reply(401, "");
  const std::string target = request.substr(4, request.find(" HTTP/") - 4);
  for (const auto& [part, headers] : state_.rate_limits) {
    if (!contains(target, part)) continue;
    const std::string refusal = reply(429, "", headers);
    state_.rate_limits.erase(std::string(part));
    return refusal;
  }
  if (target.ends_with("/revision/main")) return reply(200, fmt::format(R"({{"sha": "{}"}})", state_.commit));
  if (contains(target, "/tree/" + state_.commit + "?recursive=true")) {
    return answer_listing(number_after(target, "cursor="));
  }
  if (!state_.redirect_files_to.empty()) {
    return reply(302, "Found", "Location: " + state_.redirect_files_to + target + "\r\n");
  }
  for (const auto& [path, file] : state_.files) {
    if (target.ends_with("/resolve/" + state_.commit + "/" + path)) return answer_file(path, request);
  }
  return reply(404, "");
}

std::string MockHub::answer_listing(std::size_t first) const {
  std::string body = R"([{"type": "directory", "path": "folder"})";
  const std::size_t end = std::min(first + 2, state_.files.size());
  for (std::size_t index = first; index < end; ++index) {
    const auto& [path, file] = *std::next(state_.files.begin(), static_cast<std::ptrdiff_t>(index));
    const std::string stored = fmt::format(R"("oid": "{}", "size": {})", file.hash, file.announced_size);
    body += fmt::format(R"(, {{"type": "file", "path": "{}", {}}})", path,
                        file.hash.size() == 64 ? R"("oid": "pointer", "lfs": {)" + stored + "}" : stored);
  }
  const std::string link = fmt::format("Link: <{}/?recursive=true&cursor={}>; rel=\"next\"\r\n", url_, end);
  return reply(200, body + "]", end < state_.files.size() ? link : "");
}

std::string MockHub::answer_file(const std::string& path, const std::string& request) {
  const std::string& contents = state_.files.at(path).contents;
  const std::size_t offset = state_.ignores_ranges ? 0 : number_after(request, "Range: bytes=");
  const std::string range =
      fmt::format("Content-Range: bytes {}-{}/{}\r\n", offset, contents.size() - 1, contents.size());
  std::string response = offset > 0 ? reply(206, contents.substr(offset), range) : reply(200, contents);
  if (state_.transfers_to_break > 0) {
    --state_.transfers_to_break;
    response.resize(response.size() - (contents.size() - offset) / 2);
  }
  return response;
}

}  // namespace tandem::hub
