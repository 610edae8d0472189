// A blocking client on loopback that shows a test the bytes as they are.
#pragma once

#include <arpa/inet.h>
#include <doctest/doctest.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <string>
#include <string_view>

namespace tandem::testing {

struct Answer {
  int status = 0;
  std::string head;
  std::string body;  ///< Without chunk framing.
};

inline std::string post_bytes(const std::string& path, const std::string& body, const std::string& headers = "") {
  return "POST " + path + " HTTP/1.1\r\n" + headers + "Content-Length: " + std::to_string(body.size()) + "\r\n\r\n" +
         body;
}

inline std::string get_bytes(const std::string& path, const std::string& headers = "") {
  return "GET " + path + " HTTP/1.1\r\n" + headers + "\r\n";
}

class Client {
 public:
  explicit Client(int port) : socket_(::socket(AF_INET, SOCK_STREAM, 0)) {
    const timeval patience{.tv_sec = 30, .tv_usec = 0};
    ::setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_port = htons(port);
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    REQUIRE(::connect(socket_, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0);
  }
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client() { ::close(socket_); }

  void send(std::string_view bytes) const {
    REQUIRE(::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL) == static_cast<ssize_t>(bytes.size()));
  }

  std::string read_head() { return read_through("\r\n\r\n"); }

  /// Empty at the body's end.
  std::string read_chunk() {
    const std::size_t size = std::stoul(read_through("\r\n"), nullptr, 16);
    return read(size + 2).substr(0, size);
  }

  Answer read_answer() {
    constexpr std::string_view kLength = "Content-Length: ";
    Answer answer;
    answer.head = read_head();
    answer.status = std::stoi(answer.head.substr(answer.head.find(' ')));
    if (const std::size_t at = answer.head.find(kLength); at != std::string::npos) {
      answer.body = read(std::stoul(answer.head.substr(at + kLength.size())));
    } else {
      for (std::string chunk = read_chunk(); !chunk.empty(); chunk = read_chunk()) answer.body += chunk;
    }
    return answer;
  }

  Answer ask(std::string_view bytes) {
    send(bytes);
    return read_answer();
  }

  /// Waits for the server to close, and returns what was still unread.
  std::string read_to_end() {
    ssize_t received = 0;
    do {
      received = receive();
    } while (received > 0);
    REQUIRE(received == 0);
    return read(unread_.size());
  }

 private:
  ssize_t receive() {
    std::array<char, 4096> buffer{};
    const ssize_t size = ::recv(socket_, buffer.data(), buffer.size(), 0);
    if (size > 0) unread_.append(buffer.data(), size);
    return size;
  }

  std::string read(std::size_t size) {
    while (unread_.size() < size) REQUIRE(receive() > 0);
    std::string bytes = unread_.substr(0, size);
    unread_.erase(0, size);
    return bytes;
  }

  std::string read_through(std::string_view end) {
    while (unread_.find(end) == std::string::npos) REQUIRE(receive() > 0);
    return read(unread_.find(end) + end.size());
  }

  int socket_;
  std::string unread_;
};

inline bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string::npos; }

}  // namespace tandem::testing
