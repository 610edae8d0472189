#include <doctest/doctest.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <iostream>

#include "common/error.hpp"
#include "tests/kernels/support/data.hpp"
#include "tests/worker/device/ranks.hpp"

#ifdef TANDEM_CUDA
#include "worker/device/cuda/mailbox_collective.hpp"
#endif

namespace tandem::worker::test {
namespace {

using kernels::test::Random;

constexpr int kMaxRows = 300;
constexpr int kWidth = 5120;
constexpr float kEpsilon = 1e-6F;

CollectiveOptions options_for(const std::string& kind) { return {.kind = kind, .max_rows = kMaxRows, .width = kWidth}; }

template <typename T>
class Buffer {
 public:
  Buffer(kernels::Backend& backend, const std::vector<T>& values)
      : backend_(backend), count_(values.size()), memory_(backend.allocate(count_ * sizeof(T))) {
    write(values);
  }

  [[nodiscard]] T* data() const { return reinterpret_cast<T*>(memory_.get()); }
  void write(const std::vector<T>& values) { backend_.upload(data(), values.data(), count_ * sizeof(T)); }

  [[nodiscard]] std::vector<T> read() const {
    std::vector<T> values(count_);
    backend_.download(values.data(), data(), count_ * sizeof(T));
    return values;
  }

 private:
  kernels::Backend& backend_;
  std::size_t count_;
  kernels::Memory memory_;
};

template <typename T>
void expect_same_on_all_ranks(const Rank& rank, const std::vector<T>& mine, const std::string& what) {
  const std::size_t bytes = mine.size() * sizeof(T);
  std::vector<std::byte> all(rank.count * bytes);
  rank.group.all_gather(mine.data(), all.data(), bytes);
  expect(std::memcmp(all.data(), mine.data(), bytes) == 0, "rank 0's bits in " + what);
}

/// An add_norm with its FP64 oracle. Every rank knows all ranks' updates, which come in two planes.
class Sum {
 public:
  Sum(const Rank& rank, int rows, int width)
      : rank_(rank),
        rows_(rows),
        width_(width),
        random_(rows * width),
        weight_values_(random_.normals(width, 0, 0.1F)),
        weight_(rank.device.backend(), weight_values_),
        update_(rank.device.backend(), std::vector<float>(2 * size())),
        residual_(rank.device.backend(), std::vector<float>(size())),
        out_(rank.device.backend(), std::vector<Half>(size())),
        expected_(size()) {}

  /// Draws new updates, for one run of op().
  void advance() {
    for (int sender = 0; sender < rank_.count; ++sender) {
      const std::vector<float> planes = random_.normals(2 * size(), 0, 1);
      if (sender == rank_.index) update_.write(planes);
      for (int i = 0; i < size(); ++i) expected_[i] += as_sent(planes[i] + planes[size() + i]);
    }
  }

  [[nodiscard]] kernels::AddNorm op() const {
    return {.update = {.data = update_.data(), .stride = width_, .planes = 2, .plane_stride = size()},
            .residual = residual_.data(),
            .norm = {.weight = weight_.data(), .width = width_, .epsilon = kEpsilon},
            .rows = rows_,
            .out = {.data = out_.data(), .stride = width_}};
  }

  void check(Collective& collective) const {
    const std::vector<float> residual = residual_.read();
    const std::vector<Half> out = out_.read();
    collective.check();
    const std::string shape = fmt::format("{} rows of {}", rows_, width_);
    for (int row = 0; row < rows_; ++row) {
      expect(row_matches(row, residual, out), fmt::format("the oracle's values in row {} of {}", row, shape));
    }
    expect_same_on_all_ranks(rank_, residual, "the residual of " + shape);
    expect_same_on_all_ranks(rank_, out, "the output of " + shape);
  }

 private:
  [[nodiscard]] int size() const { return rows_ * width_; }
  [[nodiscard]] float as_sent(float value) const { return sends_halves_ ? to_float(to_half(value)) : value; }

  [[nodiscard]] bool row_matches(int row, const std::vector<float>& residual, const std::vector<Half>& out) const {
    const int first = row * width_;
    const double scale = 1 / std::sqrt(kernels::test::sum_of_squares(&expected_[first], width_) / width_ + kEpsilon);
    bool matches = true;
    for (int i = first; i < first + width_; ++i) {
      const double normalized = expected_[i] * scale * (1.0 + weight_values_[i - first]);
      matches &= std::abs(residual[i] - expected_[i]) < 1e-5;
      matches &= std::abs(to_float(out[i]) - normalized) < 1e-5 + 6e-4 * std::abs(normalized);  // FP16 rounding.
    }
    return matches;
  }

  const Rank& rank_;
  int rows_;
  int width_;
  bool sends_halves_ = on_gpu() && rank_.count > 1;
  Random random_;
  std::vector<float> weight_values_;
  Buffer<float> weight_;
  Buffer<float> update_;
  Buffer<float> residual_;
  Buffer<Half> out_;
  std::vector<double> expected_;
};

void check_sums(const Rank& rank, Collective& collective) {
  for (const int rows : {1, 5, 64, 65, kMaxRows}) {
    Sum wide(rank, rows, kWidth);
    Sum narrow(rank, rows, 256);
    for (int round = 0; round < 2; ++round) {
      wide.advance();
      narrow.advance();
      collective.add_norm(wide.op());
      collective.add_norm(narrow.op());
    }
    wide.check(collective);
    narrow.check(collective);
  }
}

void check_gathers(const Rank& rank, Collective& collective) {
  for (const int bytes : {16, 1024, 16 * 1025, 1 << 20, (3 << 20) + 48}) {
    const int count = bytes / static_cast<int>(sizeof(float));
    const std::vector<float> expected = Random(bytes).normals(rank.count * count, 0, 1);
    const auto first = expected.begin() + rank.index * count;
    const Buffer<float> mine(rank.device.backend(), {first, first + count});
    const Buffer<float> all(rank.device.backend(), std::vector<float>(expected.size()));
    collective.all_gather(mine.data(), all.data(), bytes);
    expect(all.read() == expected, fmt::format("every rank's {} bytes in order", bytes));
    collective.check();
  }
}

/// Each graph holds an odd number of exchanges of a kind, so that its replays begin on either half of an inbox.
void check_replays(const Rank& rank, Collective& collective) {
  Sum small(rank, 5, kWidth);
  Sum bulk(rank, 65, 256);
  int recordings = 0;
  constexpr int kRounds = 5;
  for (int round = 0; round < kRounds; ++round) {
    small.advance();
    rank.device.replay(1, [&] {
      ++recordings;
      collective.add_norm(small.op());
    });
    bulk.advance();
    rank.device.replay(2, [&] { collective.add_norm(bulk.op()); });
    bulk.advance();
    collective.add_norm(bulk.op());
  }
  small.check(collective);
  bulk.check(collective);
  expect(recordings == (on_gpu() ? 1 : kRounds), "a GPU to record the work once, and a CPU to do it each time");
}

Connection connect_and_check(const Rank& rank, const std::string& kind) {
  Connection connection = rank.device.connect(options_for(kind));
  if (rank.index == 0 && !connection.probe.empty()) std::cout << kind << " found " << connection.probe << std::endl;
  check_sums(rank, *connection.collective);
  check_gathers(rank, *connection.collective);
  check_replays(rank, *connection.collective);
  rank.group.barrier();
  return connection;
}

bool forced_kind_works(const std::string& kind) {
  return run_ranks(2, [&](const Rank& rank) { expect(connect_and_check(rank, kind).name == kind, kind); });
}

TEST_CASE("one rank exchanges with nobody") {
  CHECK(run_ranks(1, [](const Rank& rank) { expect(connect_and_check(rank, "auto").name == "none", "none"); }));
}

TEST_CASE("two ranks find a route by themselves") {
  CHECK(run_ranks(2, [](const Rank& rank) {
    const std::string name = connect_and_check(rank, "auto").name;
    if (!on_gpu()) expect(name == "shared-memory", "shared-memory, not " + name);
    if (rank.shares_card) expect(name == "mailbox", "mailbox, not " + name);
  }));
}

TEST_CASE("four ranks add in rank order") {
  CHECK(run_ranks(4, [](const Rank& rank) {
    const Connection connection = rank.device.connect(options_for("auto"));
    check_replays(rank, *connection.collective);
    rank.group.barrier();
  }));
}

TEST_CASE("a rank counts what it sends, in replays too") {
  CHECK(run_ranks(2, [](const Rank& rank) {
    const Connection connection = rank.device.connect(options_for("auto"));
    const Sum sum(rank, 5, kWidth);
    for (int i = 0; i < 3; ++i) rank.device.replay(1, [&] { connection.collective->add_norm(sum.op()); });
    rank.device.backend().synchronize();
    const std::size_t value_bytes = on_gpu() ? sizeof(Half) : sizeof(float);
    expect(rank.device.traffic().sent_bytes == value_bytes * 3 * 5 * kWidth, "three exchanges of five rows");
    rank.group.barrier();
  }));
}

TEST_CASE("the host mailbox works" * doctest::skip(!on_gpu())) { CHECK(forced_kind_works("host")); }
TEST_CASE("NCCL works" * doctest::skip(!on_gpu())) { CHECK(forced_kind_works("nccl")); }

TEST_CASE("the CPU refuses a GPU's collective" * doctest::skip(on_gpu())) {
  CHECK(run_ranks(2, [](const Rank& rank) {
    expect_error([&] { (void)rank.device.connect(options_for("nccl")); }, "--collective nccl");
  }));
}

TEST_CASE("a failure on one rank reaches all, and they stay in step" * doctest::skip(on_gpu())) {
  CHECK(run_ranks(3, [](const Rank& rank) {
    const auto fail_on_rank_1 = [&] {
      if (rank.index == 1) throw Error("the link is down");
    };
    expect_error([&] { rank.group.together(fail_on_rank_1); }, "the link is down");
    const SharedMemory memory = rank.group.allocate(rank.count);
    memory.get()[rank.index] = std::byte{1};
    expect(rank.group.gather(rank.index) == std::vector{0, 1, 2}, "the ranks in order");
    expect(std::count(memory.get(), memory.get() + rank.count, std::byte{1}) == rank.count, "every rank's write");
  }));
}

#ifdef TANDEM_CUDA
TEST_CASE("a mailbox gives up on a peer that sends nothing" * doctest::skip(!on_gpu())) {
  CHECK(run_ranks(2, [](const Rank& rank) {
    const CollectiveOptions options = options_for("host");
    MailboxCollective mailbox(kernels::cuda::context_of(rank.device.backend()), rank.group,
                              open_host_inboxes(rank.group, MailboxCollective::inbox_bytes(options, rank.count)),
                              options);
    mailbox.set_patience(std::chrono::milliseconds(100));
    if (rank.index == 0) {
      const Sum sum(rank, 5, kWidth);
      mailbox.add_norm(sum.op());
      expect_error([&] { sum.check(mailbox); }, "did not arrive");
    }
    rank.group.barrier();
  }));
}
#endif

}  // namespace
}  // namespace tandem::worker::test
