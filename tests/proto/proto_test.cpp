#include <doctest/doctest.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cmath>
#include <filesystem>
#include <limits>

#include "common/error.hpp"
#include "proto/channel.hpp"
#include "proto/encoding.hpp"

namespace tandem::proto {
namespace {

using namespace std::chrono_literals;
using doctest::Contains;

auto in(std::chrono::milliseconds delay) { return std::chrono::steady_clock::now() + delay; }

struct SocketFile {
  ~SocketFile() { std::filesystem::remove(path); }

  std::string path = std::filesystem::temp_directory_path() / ("tandem-proto-test-" + std::to_string(getpid()));
  std::string endpoint = "ipc://" + path;
};

TEST_CASE("commands survive encoding") {
  const SamplingSettings sampling{.presence_penalty = 0.1F, .temperature = 0.7F, .top_k = 20, .seed = ~0ULL};
  const Command open = decode_command(encode(Command{1ULL << 40, Open{3, sampling, 5}}));
  CHECK(open.step == 1ULL << 40);
  CHECK(std::get<Open>(open.body).sampling == sampling);

  const Round sent{{{.slot = 1, .draft_count = 4}, {.anchor = 248319, .drafts = {7, 8}, .new_pages = {9}}}};
  const auto entries = std::get<Round>(decode_command(encode(Command{2, sent})).body).entries;
  REQUIRE(entries.size() == 2);
  CHECK(entries[0].draft_count == 4);
  CHECK(entries[1].anchor == 248319);
  CHECK(entries[1].drafts == std::vector{7, 8});
  CHECK(entries[1].new_pages == std::vector{9});

  const Measure measure{.model_path = "not \xff UTF-8"};
  CHECK(std::get<Measure>(decode_command(encode(Command{3, measure})).body).model_path == measure.model_path);
}

TEST_CASE("floats keep their bits") {
  using Limits = std::numeric_limits<float>;
  for (const float value : {-0.0F, -1.1F, Limits::denorm_min(), Limits::lowest(), -Limits::infinity(), NAN}) {
    const StepResult sent{.sequences = {{.samples = {{.token = -1, .top = {{1, value}}}}}}};
    const Sample got = std::get<StepResult>(decode_reply(encode(Reply{1, sent})).body).sequences[0].samples[0];
    CHECK(got.token == -1);
    CHECK(std::bit_cast<std::uint32_t>(got.top[0].logprob) == std::bit_cast<std::uint32_t>(value));
  }
}

TEST_CASE("damaged messages and other versions are refused") {
  std::string bytes = encode(Command{1, Prefill{.tokens = {1, 2, 3}}});
  for (std::size_t size = 0; size < bytes.size(); ++size) CHECK_THROWS_AS(decode_command(bytes.substr(0, size)), Error);
  bytes[3] = 100;
  CHECK_THROWS_WITH_AS(decode_command(bytes), Contains("unknown type"), Error);
  bytes[1] = kVersion + 1;
  CHECK_THROWS_WITH_AS(decode_command(bytes), Contains("protocol versions"), Error);
}

TEST_CASE("deep nesting and numbers beyond their field are refused") {
  CHECK_THROWS_WITH_AS(decode_command(std::string(1 << 20, '\x91')), Contains("damaged"), Error);
  std::string bytes = encode(Command{1, Configure{0x7fffffff}});
  bytes[bytes.find('\x7f')] = '\xff';
  CHECK_THROWS_WITH_AS(decode_command(bytes), Contains("does not fit"), Error);
}

TEST_CASE("the digest follows tokens and their places, not log-probabilities") {
  const std::uint64_t base = digest({{{1}, {{2, -1}, {3, -1}}}});
  CHECK(digest({{{1}, {{2, -5}, {3, -5}}}}) == base);
  CHECK(digest({{{9}, {{2, -1}, {3, -1}}}}) != base);
  CHECK(digest({{{1}, {{3, -1}, {2, -1}}}}) != base);
  CHECK(digest({{{1, 2}, {{3, -1}}}}) != base);
}

TEST_CASE_FIXTURE(SocketFile, "a command reaches every rank, and a gap in the steps is noticed") {
  CoordinatorChannel coordinator(endpoint, 2);
  std::array workers{WorkerChannel(endpoint, 0), WorkerChannel(endpoint, 1)};
  for (const int rank : {1, 0}) {
    workers[rank].send({0, Hello{rank, "url"}});
    CHECK(coordinator.receive(in(10s)).value().rank == rank);
  }
  coordinator.broadcast({1, Configure{7}});
  for (WorkerChannel& worker : workers) CHECK(std::get<Configure>(worker.receive().body).launch_configuration == 7);
  coordinator.broadcast({3, Configure{8}});
  CHECK_THROWS_WITH_AS(workers[0].receive(), "step 3 came after step 1", Error);
}

TEST_CASE_FIXTURE(SocketFile, "an absent rank is an error, and waiting ends at a deadline or a watched descriptor") {
  CoordinatorChannel coordinator(endpoint, 1);
  CHECK_THROWS_WITH_AS(coordinator.broadcast({1, Configure{}}), Contains("cannot reach rank 0"), Error);
  CHECK_FALSE(coordinator.receive(in(1ms)));
  const std::array readable{eventfd(1, 0)};
  CHECK_FALSE(coordinator.receive(in(1h), readable));
  close(readable[0]);
}

TEST_CASE("only sockets in the file system are allowed") {
  CHECK_THROWS_WITH_AS(CoordinatorChannel("inproc://steps", 1), Contains("must be ipc://"), Error);
  CHECK_THROWS_WITH_AS(WorkerChannel("inproc://steps", 0), Contains("must be ipc://"), Error);
}

}  // namespace
}  // namespace tandem::proto
