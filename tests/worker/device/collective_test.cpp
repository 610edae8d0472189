#include <doctest/doctest.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "common/link_error.hpp"
#include "tests/kernels/support/data.hpp"
#include "tests/worker/device/ranks.hpp"

#ifdef TANDEM_CUDA
#include "worker/device/cuda/bulk_exchange.hpp"
#include "worker/device/cuda/copy_links.hpp"
#include "worker/device/cuda/mailbox_collective.hpp"
#endif

namespace tandem::worker::test {
namespace {

using kernels::test::Random;

constexpr int kMaxRows = 600;
constexpr int kFewestBulkRows = 257;
constexpr int kWidth = 1024;
constexpr float kEpsilon = 1e-6F;

CollectiveOptions options_for(const std::string& kind, int max_rows = kMaxRows, int width = kWidth) {
  return {static_cast<proto::Route>(std::ranges::find(proto::kRouteNames, kind) - proto::kRouteNames.begin()), max_rows,
          width};
}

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

/// An add_norm with its oracle, whose sums are exact. Every rank knows all ranks' updates, which come in two planes.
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
        checksum_(rank.device.backend(), std::vector<std::uint32_t>(1)),
        expected_(size()) {}

  /// Draws new updates, for one run of op().
  void advance() {
    std::vector<float> sums(size());
    for (int sender = 0; sender < rank_.count; ++sender) {
      const std::vector<float> planes = random_.normals(2 * size(), 0, 1);
      if (sender == rank_.index) update_.write(planes);
      for (int i = 0; i < size(); ++i) sums[i] += as_sent(planes[i] + planes[size() + i]);
    }
    for (int i = 0; i < size(); ++i) expected_[i] += sums[i];
  }

  [[nodiscard]] kernels::AddNorm op() const {
    return {.update = {.data = update_.data(), .stride = width_, .planes = 2, .plane_stride = size()},
            .residual = residual_.data(),
            .norm = {.weight = weight_.data(), .width = width_, .epsilon = kEpsilon},
            .rows = rows_,
            .out = {.data = out_.data(), .stride = width_},
            .checksum = checksum_.data()};
  }

  [[nodiscard]] std::vector<Half> out() const { return out_.read(); }
  [[nodiscard]] std::uint32_t checksum() const { return checksum_.read().front(); }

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
    expect_same_on_all_ranks(rank_, checksum_.read(), "the checksum of " + shape);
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
      matches &= residual[i] == expected_[i];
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
  Buffer<std::uint32_t> checksum_;
  std::vector<float> expected_;
};

void check_sums(const Rank& rank, Collective& collective) {
  for (const int rows : {1, 5, 17, 40, 64, 65, kFewestBulkRows, kMaxRows}) {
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

/// Both lanes are kept busy at once, and must give the bits of a round's exchange. The longer one takes two trips.
void check_lanes(const Rank& rank, Collective& collective) {
  const int width = on_gpu() ? kWidth : 128;
  for (const auto& rows : {std::array{kFewestBulkRows, 65}, std::array{kMaxRows / 2, kMaxRows + 1}}) {
    std::array lanes{Sum(rank, rows[0], width), Sum(rank, rows[1], width)};
    std::array rounds{Sum(rank, rows[0], width), Sum(rank, rows[1], width)};
    for (int turn = 0; turn < 3 * kLanes; ++turn) {
      const int lane = turn % kLanes;
      lanes[lane].advance();
      collective.finish_add_norm(lane);
      collective.begin_add_norm(lanes[lane].op(), lane);
      rounds[lane].advance();
      for (int first = 0; first < rows[lane]; first += kMaxRoundRows) {
        collective.add_norm(rounds[lane].op().slice(first, std::min(kMaxRoundRows, rows[lane] - first)));
      }
    }
    for (int lane = 0; lane < kLanes; ++lane) {
      collective.finish_add_norm(lane);
      rounds[lane].check(collective);
      const std::vector<Half> out = lanes[lane].out();
      expect(std::memcmp(out.data(), rounds[lane].out().data(), out.size() * sizeof(Half)) == 0,
             fmt::format("a round's bits in a lane of {} rows", rows[lane]));
      if (!collective.scatters(rows[lane])) lanes[lane].check(collective);
    }
  }
  collective.check();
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

/// Every fifth row is inactive. The others take turns at being greedy, at a short list and at the whole row.
std::vector<kernels::RowRequest> varied_requests(int rows) {
  const std::array<SamplingSettings, 3> modes{{{.temperature = 0}, {.top_k = 20, .top_p = 0.9F}, {}}};
  std::vector<kernels::RowRequest> requests(rows);
  for (int row = 0; row < rows; ++row) {
    requests[row] = {
        .settings = modes[row % modes.size()], .active = row % 5 != 1, .position = row, .top_logprobs = row % 4};
  }
  return requests;
}

/// A route that fuses the steps of sampling must give the bits of the steps themselves.
void check_samples(const Rank& rank, Collective& collective) {
  constexpr int kColumns = kernels::kSummarySlice + 904;
  kernels::Backend& backend = rank.device.backend();
  for (const int rows : {1, 5, 40, kMaxRoundRows}) {
    const Buffer<float> logits(backend, Random(rows + rank.index).normals(rows * kColumns, 0, 3));
    const Buffer<kernels::RowRequest> requests(backend, varied_requests(rows));
    const Buffer<int> counts(backend, std::vector<int>(rank.count * kColumns));
    const auto summaries = [&](int count) { return Buffer(backend, std::vector<kernels::RowSummary>(count * rows)); };
    const Buffer scratch = summaries(kernels::kMaxSummarySlices);
    const Buffer mine = summaries(1);
    const Buffer all = summaries(rank.count);
    const kernels::Summarize own{.logits = {logits.data(), kColumns},
                                 .vocabulary = {kColumns, rank.index * kColumns},
                                 .requests = requests.data(),
                                 .rows = rows,
                                 .history = {.counts = counts.data()},
                                 .scratch = scratch.data(),
                                 .summaries = mine.data()};
    const auto draw = [&](bool in_steps) {
      const Buffer samples(backend, std::vector<kernels::RowSample>(rows));
      const Buffer tokens(backend, std::vector<int>(rows));
      const kernels::Pick pick{all.data(), rank.count, requests.data(), rows, samples.data(), tokens.data()};
      if (in_steps) {
        collective.Collective::sample(backend, own, pick);
      } else {
        collective.sample(backend, own, pick);
      }
      return samples.read();
    };
    const std::vector<kernels::RowSample> fused = draw(false);
    const std::vector<kernels::RowSample> stepwise = draw(true);
    collective.check();
    const std::string what = fmt::format("the samples of {} rows", rows);
    expect(fused.front().logprob < 0, "a drawn token among " + what);
    expect(std::ranges::equal(as_bytes(std::span(fused)), as_bytes(std::span(stepwise))), "the steps' bits in " + what);
    expect_same_on_all_ranks(rank, fused, what);
  }
}

/// The graph holds one exchange, so that its replays begin on either half of a box.
void check_replays(const Rank& rank, Collective& collective) {
  Sum small(rank, 5, kWidth);
  Sum bulk(rank, kFewestBulkRows, 256);
  int recordings = 0;
  constexpr int kRounds = 5;
  for (int round = 0; round < kRounds; ++round) {
    small.advance();
    rank.device.replay(1, [&] {
      ++recordings;
      collective.add_norm(small.op());
    });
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
  check_lanes(rank, *connection.collective);
  check_gathers(rank, *connection.collective);
  check_samples(rank, *connection.collective);
  check_replays(rank, *connection.collective);
  rank.group.barrier();
  return connection;
}

bool forced_kind_works(const std::string& kind) {
  return run_ranks(2, [&](const Rank& rank) { expect(connect_and_check(rank, kind).name == kind, kind); });
}

bool several_ranks_work(int count, const std::string& kind) {
  return run_ranks(count, [&](const Rank& rank) {
    const Connection connection = rank.device.connect(options_for(kind));
    check_lanes(rank, *connection.collective);
    check_samples(rank, *connection.collective);
    check_replays(rank, *connection.collective);
    rank.group.barrier();
  });
}

/// Ranks that start while it lives can be made to lose writes.
class WriteLoser {
 public:
  WriteLoser() { setenv("TANDEM_LOSE_WRITE", trigger_.c_str(), 1); }
  ~WriteLoser() {
    unsetenv("TANDEM_LOSE_WRITE");
    std::filesystem::remove(trigger_);
  }

  void lose_next() const { std::ofstream(trigger_).close(); }

 private:
  std::filesystem::path trigger_ = std::filesystem::temp_directory_path() / fmt::format("tandem-lose-{}", getpid());
};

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

TEST_CASE("four ranks add in rank order") { CHECK(several_ranks_work(4, "auto")); }

TEST_CASE("four ranks add in rank order through host memory" * doctest::skip(!on_gpu())) {
  CHECK(several_ranks_work(4, "host"));
}

TEST_CASE("three ranks add in rank order through NCCL" * doctest::skip(!on_gpu())) {
  CHECK(several_ranks_work(3, "nccl"));
}

TEST_CASE("a whole chunk passes the probe" * doctest::skip(!on_gpu())) {
  for (const int ranks : {2, 4}) {
    CHECK(run_ranks(ranks, [](const Rank& rank) {
      for (const char* kind : {"auto", "host"}) {
        const Connection connection = rank.device.connect(options_for(kind, 4096, 5120));
        if (rank.index == 0) std::cout << rank.count << " ranks found " << connection.probe << std::endl;
        expect(connection.times.bulk_rows == 4096, "the time of a whole chunk");
        rank.group.barrier();
      }
    }));
  }
}

TEST_CASE("a lost bulk write is noticed") {
  const WriteLoser loser;
  for (const int ranks : {2, 4}) {
    for (const char* kind : on_gpu() ? std::vector{"auto", "host"} : std::vector{"auto"}) {
      CHECK(run_ranks(ranks, [&](const Rank& rank) {
        const Connection connection = rank.device.connect(options_for(kind));
        Collective& collective = *connection.collective;
        Sum sum(rank, kFewestBulkRows, 256);
        const auto is_noticed = [&] {
          sum.advance();
          collective.begin_add_norm(sum.op(), 0);
          collective.finish_add_norm(0);
          const std::vector<std::uint32_t> checksums = rank.group.gather(sum.checksum());
          int faults = std::ranges::count(checksums, checksums.front()) == rank.count ? 0 : 1;
          try {
            collective.check();
          } catch (const LinkError&) {
            ++faults;
          }
          return std::ranges::max(rank.group.gather(faults)) > 0;
        };
        expect(!is_noticed(), "no fault on a sound link");
        if (rank.index == 0) loser.lose_next();
        expect(is_noticed(), "a fault");
      }));
    }
  }
}

TEST_CASE("a route that loses a write in the probe is passed over" * doctest::skip(!on_gpu())) {
  const WriteLoser loser;
  CHECK(run_ranks(2, [&](const Rank& rank) {
    if (rank.index == 0) loser.lose_next();
    expect_error([&] { (void)rank.device.connect(options_for("mailbox")); }, "--collective host");
    if (rank.index == 0) loser.lose_next();
    expect(connect_and_check(rank, "auto").name == "host", "host memory in place of the mailbox");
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
    MailboxCollective mailbox(kernels::cuda::context_of(rank.device.backend()), rank.group,
                              share_host_memory(rank.group, kernels::cuda::box_bytes(rank.count)));
    mailbox.set_patience(std::chrono::milliseconds(100));
    if (rank.index == 0) {
      const Sum sum(rank, 5, kWidth);
      mailbox.add_norm(sum.op());
      expect_error([&] { sum.check(mailbox); }, "did not arrive");
    }
    rank.group.barrier();
  }));
}

TEST_CASE("a link that is abandoned stops waiting for its peer" * doctest::skip(!on_gpu())) {
  CHECK(run_ranks(2, [](const Rank& rank) {
    const kernels::cuda::Context& context = kernels::cuda::context_of(rank.device.backend());
    BulkExchange bulk(context, rank.group, options_for("host"),
                      [&](std::size_t bytes) { return open_host_link(rank.group, bytes); });
    const Sum sum(rank, 100, 256);
    bulk.add_norm(sum.op());
    rank.device.backend().synchronize();
    rank.group.barrier();
    if (rank.index == 0) {
      bulk.add_norm(sum.op());
      while (cudaStreamQuery(context.stream) == cudaErrorNotReady) bulk.abandon();
      expect_error([&] { bulk.check(); }, "lost or damaged");
    }
    rank.group.barrier();
  }));
}
#endif

}  // namespace
}  // namespace tandem::worker::test
