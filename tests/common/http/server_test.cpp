#include "common/http/server.hpp"

#include <doctest/doctest.h>

#include <future>
#include <latch>
#include <list>
#include <thread>

#include "common/error.hpp"
#include "common/metrics/metrics.hpp"
#include "tests/common/http/client.hpp"

namespace tandem::http {
namespace {

using namespace std::chrono_literals;
using testing::Client;
using testing::contains;
using testing::get_bytes;
using testing::post_bytes;
using SharedResponder = std::shared_ptr<Responder>;

template <typename Value>
Value await(std::promise<Value>& promise) {
  auto future = promise.get_future();
  REQUIRE(future.wait_for(30s) == std::future_status::ready);
  return future.get();
}

/// POST /hold hands its responder to the test, and POST /block occupies a handler thread until `unblock` is set.
struct Fixture {
  explicit Fixture(const Limits& limits = {}) : server("127.0.0.1", 0, limits) {
    const auto hello = [](const Request&, const SharedResponder& out) { out->send({.body = "hello"}); };
    const auto echo = [](const Request& in, const SharedResponder& out) { out->send({.body = in.body}); };
    const auto hold = [this](const Request&, const SharedResponder& out) { held.set_value(out); };
    const auto block = [this](const Request&, const SharedResponder&) { unblock.get_future().wait_for(30s); };
    const auto fail = [](const Request&, const SharedResponder&) { throw Error("on purpose"); };
    const auto gate = [](const Request& in) -> std::optional<Response> {
      if (in.headers.contains("x-refuse")) return Response{.status = 401, .body = "no"};
      return std::nullopt;
    };
    server.start({.routes = {{"GET", "/hello", hello},
                             {"GET", "/any/*", hello},
                             {"POST", "/echo", echo},
                             {"POST", "/hold", hold},
                             {"POST", "/block", block},
                             {"POST", "/fail", fail}},
                  .gate = gate},
                 2);
  }

  SharedResponder hold(const Client& client) {
    client.send(post_bytes("/hold", ""));
    return await(held);
  }

  std::promise<SharedResponder> held;
  std::promise<void> unblock;
  std::promise<void> departed;
  Server server;
  int port = server.port();
};

TEST_CASE_FIXTURE(Fixture, "one connection carries many requests, routed without the query string") {
  Client client(port);
  CHECK(client.ask(get_bytes("/hello?beta=true")).body == "hello");
  CHECK(client.ask(get_bytes("/any/thing/at/all")).body == "hello");
  CHECK(client.ask(post_bytes("/nowhere", "body")).status == 404);
  const auto wrong_method = client.ask(get_bytes("/echo"));
  CHECK(wrong_method.status == 405);
  CHECK(contains(wrong_method.head, "Allow: POST"));
  CHECK(client.ask(post_bytes("/fail", "")).status == 500);
  const std::string large(3'000'000, 'x');
  CHECK(client.ask(post_bytes("/echo", large)).body == large);
  CHECK(client.ask("POST /echo HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n1\r\nc\r\n0\r\n\r\n").body ==
        "abc");
  client.send("HEAD /hello HTTP/1.1\r\nConnection: close\r\n\r\n");
  CHECK(contains(client.read_head(), "Content-Length: 5"));
  CHECK(client.read_to_end().empty());
}

TEST_CASE_FIXTURE(Fixture, "pipelined requests are answered in order, and an old responder cannot answer them") {
  Client client(port);
  const SharedResponder first = hold(client);
  client.send(post_bytes("/echo", "second") + post_bytes("/echo", std::string(100'000, '3')));
  first->send({.body = "first"});
  CHECK(client.read_answer().body == "first");
  first->send({.body = "stale"});
  CHECK(client.read_answer().body == "second");
  CHECK(client.read_answer().body.size() == 100'000);
}

TEST_CASE_FIXTURE(Fixture, "100 Continue comes only after the gate has passed the header") {
  const std::string head = "POST /echo HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n";
  Client client(port);
  client.send(head + "\r\n");
  CHECK(client.read_head() == "HTTP/1.1 100 Continue\r\n\r\n");
  CHECK(client.ask("hi").body == "hi");
  CHECK(client.ask(head + "X-Refuse: 1\r\n\r\n").status == 401);
}

TEST_CASE("requests beyond a limit are refused") {
  const Fixture fixture({.header_bytes = 1000, .body_bytes = 5000, .buffered_bytes = 3000});
  const auto status = [&](const std::string& bytes) { return Client(fixture.port).ask(bytes).status; };
  CHECK(status("POST /echo HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n") == 413);
  CHECK(status(post_bytes("/echo", std::string(2'000'000, 'x'))) == 413);
  CHECK(status("POST /echo HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nffff\r\n") == 413);
  CHECK(status(get_bytes("/hello", "X-Long: " + std::string(2000, 'x') + "\r\n")) == 431);
  CHECK(status("not http at all\r\n\r\n") == 400);
  CHECK(status(post_bytes("/echo", std::string(4000, 'x'))) == 429);
  CHECK(status(post_bytes("/echo", std::string(2000, 'x'))) == 200);
}

TEST_CASE("connections beyond the limit are refused") {
  const Fixture fixture({.connections = 1});
  Client first(fixture.port);
  CHECK(first.ask(get_bytes("/hello")).status == 200);
  CHECK(Client(fixture.port).ask(get_bytes("/hello")).status == 429);
}

TEST_CASE("silent clients are dropped, but a slow answer is not") {
  Fixture fixture({.idle_timeout = 500ms, .io_timeout = 500ms});
  Client waiting(fixture.port);
  const SharedResponder responder = fixture.hold(waiting);
  Client idle(fixture.port);
  Client stalled(fixture.port);
  stalled.send("POST /echo HTTP/1.1\r\nContent-Length: 2\r\n\r\nx");
  CHECK(idle.read_to_end().empty());
  CHECK(stalled.read_to_end().empty());
  responder->send({.body = "late"});
  CHECK(waiting.read_answer().body == "late");
}

TEST_CASE_FIXTURE(Fixture, "each write is a chunk that arrives at once, even while a handler is slow") {
  Client slow(port);
  slow.send(post_bytes("/block", ""));
  Client client(port);
  const SharedResponder responder = hold(client);
  responder->begin_stream();
  CHECK(contains(client.read_head(), "text/event-stream"));
  for (const std::string event : {"data: 1\n\n", "data: 2\n\n"}) {
    responder->write(event);
    CHECK(client.read_chunk() == event);
  }
  responder->end_stream();
  CHECK(client.read_chunk().empty());
  CHECK(client.ask(get_bytes("/hello")).status == 200);
  unblock.set_value();
  CHECK(slow.read_answer().status == 500);  // Its responder was dropped without an answer.
}

TEST_CASE("slow handlers hold up no other, and learn when their clients leave") {
  constexpr int kSlow = 12;
  std::latch started(kSlow);
  std::latch ended(kSlow);
  const auto wait = [&](const Request& in, const SharedResponder&) {
    started.count_down();
    while (!in.cancelled.stop_requested()) std::this_thread::sleep_for(1ms);
    ended.count_down();
  };
  const auto echo = [](const Request& in, const SharedResponder& out) { out->send({.body = in.body}); };
  Server server("127.0.0.1", 0);
  server.start({.routes = {{"POST", "/wait", wait}, {"POST", "/echo", echo}}}, kSlow + 1);
  std::list<Client> clients;
  for (int i = 0; i < kSlow; ++i) clients.emplace_back(server.port()).send(post_bytes("/wait", ""));
  started.wait();
  CHECK(Client(server.port()).ask(post_bytes("/echo", "hi")).body == "hi");
  clients.clear();
  ended.wait();
}

TEST_CASE("a silent stream gets its heartbeat") {
  Fixture fixture({.heartbeat = 5ms});
  Client client(fixture.port);
  const SharedResponder responder = fixture.hold(client);
  responder->begin_stream("data: ping\n\n");
  client.read_head();
  CHECK(client.read_chunk() == "data: ping\n\n");
  CHECK(client.read_chunk() == "data: ping\n\n");
}

TEST_CASE_FIXTURE(Fixture, "an HTTP/1.0 stream has no chunks") {
  Client client(port);
  client.send("POST /hold HTTP/1.0\r\n\r\n");
  const SharedResponder responder = await(held);
  responder->begin_stream();
  responder->write("data: 1\n\n");
  responder->end_stream();
  client.read_head();
  CHECK(client.read_to_end() == "data: 1\n\n");
}

TEST_CASE_FIXTURE(Fixture, "a departure is noticed without any write") {
  std::optional<Client> client(port);
  const SharedResponder responder = hold(*client);
  SUBCASE("while waiting for a whole answer") {}
  SUBCASE("while streaming") { responder->begin_stream(); }
  SUBCASE("before anyone asked") {
    client.reset();
    while (server.open_connections() > 0) std::this_thread::yield();
  }
  responder->on_departure([this] { departed.set_value(); });
  client.reset();
  await(departed);
}

TEST_CASE("a client that does not read its stream is dropped") {
  Fixture fixture({.unsent_bytes = 1000});
  const Client client(fixture.port);
  const SharedResponder responder = fixture.hold(client);
  responder->on_departure([&] { fixture.departed.set_value(); });
  responder->begin_stream();
  for (int i = 0; i < 64; ++i) responder->write(std::string(1'000'000, 'x'));
  await(fixture.departed);
}

TEST_CASE_FIXTURE(Fixture, "draining closes idle connections and lets answers finish") {
  Client idle(port);
  CHECK(idle.ask(get_bytes("/hello")).status == 200);
  Client busy(port);
  const SharedResponder responder = hold(busy);
  server.drain();
  CHECK(idle.read_to_end().empty());
  responder->send({.body = "done"});
  CHECK(busy.read_answer().body == "done");
  CHECK(busy.read_to_end().empty());
}

TEST_CASE("a responder may outlive its server") {
  auto fixture = std::make_unique<Fixture>();
  Client client(fixture->port);
  const SharedResponder responder = fixture->hold(client);
  fixture.reset();
  responder->send({.body = "too late"});
  CHECK(client.read_to_end().empty());
}

TEST_CASE_FIXTURE(Fixture, "a taken port is an error that names it") {
  CHECK_THROWS_WITH_AS(Server("127.0.0.1", port), doctest::Contains(std::to_string(port).c_str()), Error);
}

TEST_CASE("metrics are served in Prometheus's format") {
  metrics::counter("tandem_test_total", "Counts.").Increment();
  metrics::counter("tandem_test_total", "Counts.").Increment(2);
  metrics::gauge("tandem_test_level", "Varies.", {{"kind", "a"}}).Set(7);
  metrics::histogram("tandem_test_seconds", "Times.", {1, 2}).Observe(1.5);
  const auto server = metrics::serve("127.0.0.1", 0);
  CHECK(server->url() == "http://127.0.0.1:" + std::to_string(server->port()));
  const std::string text = Client(server->port()).ask(get_bytes("/metrics")).body;
  CHECK(contains(text, "tandem_test_total 3\n"));
  CHECK(contains(text, "tandem_test_level{kind=\"a\"} 7\n"));
  CHECK(contains(text, "tandem_test_seconds_bucket{le=\"2\"} 1\n"));
}

}  // namespace
}  // namespace tandem::http
