#include "worker/device/cuda/probe.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <optional>
#include <span>
#include <thread>

#include "common/error.hpp"
#include "kernels/backend.hpp"
#include "kernels/cuda/exchange.hpp"
#include "worker/device/link_sizes.hpp"

namespace tandem::worker {
namespace {

namespace cuda = kernels::cuda;
using Clock = std::chrono::steady_clock;

constexpr int kTimedRoundRows = 4;
constexpr int kTimedRuns = 3;
/// Enough for a chunk's rows on one lane of PCIe 1.
constexpr std::chrono::seconds kPatience{20};
/// Row r of an update begins this many values after row r - 1, so that a short array gives a whole chunk.
constexpr int kRowShift = 8;

/// Whole numbers, whose sums are exact in FP16. Data from a wrong place, rank or trial does not match.
std::vector<float> pattern(std::size_t count, int rank, int trial) {
  constexpr std::size_t kPrime = 509;
  std::vector<float> values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = static_cast<float>((i + trial) * (rank + 1) % kPrime);
  return values;
}

void require_intact(bool intact) {
  if (!intact) throw Error("data arrived corrupted");
}

/// Runs exchanges of known rows.
class Trials {
 public:
  Trials(GpuCollective& route, kernels::Backend& backend, const HostGroup& group, int most_rows, int width)
      : route_(route),
        backend_(backend),
        rank_(group.rank()),
        ranks_(group.ranks()),
        width_(width),
        update_values_(std::size_t{kRowShift} * most_rows + width),
        update_(backend.allocate(sizeof(float) * update_values_)),
        weight_(backend.allocate(sizeof(float) * width)),
        residual_(backend.allocate(sizeof(float) * most_rows * width)),
        out_(backend.allocate(sizeof(Half) * most_rows * width)) {}

  void check_sums(int rows) {
    const std::vector<float> sums = draw_updates();
    route_.add_norm(op(rows));
    await();
    const std::vector<float> residual = read<float>(residual_, std::size_t{1} * rows * width_);
    for (std::ptrdiff_t row = 0; row < rows; ++row) {
      require_intact(std::ranges::equal(std::span(residual).subspan(row * width_, width_),
                                        std::span(sums).subspan(row * kRowShift, width_)));
    }
  }

  /// Right after check_sums(): summing in shares must give the same normalized rows.
  void check_shares(int rows) {
    const auto whole = read<std::uint16_t>(out_, std::size_t{1} * rows * width_);
    backend_.zero(out_.get(), std::span(whole).size_bytes());
    queue_in_lanes(rows);
    await();
    require_intact(whole == read<std::uint16_t>(out_, whole.size()));
  }

  /// Fills one half of every channel of a mailbox.
  void check_gather() {
    constexpr std::size_t kBytes = std::size_t{cuda::kChannels} * cuda::kChannelPackets * cuda::kPacketBytes;
    constexpr std::size_t kCount = kBytes / sizeof(float);
    const kernels::Memory mine = backend_.allocate(kBytes);
    const kernels::Memory all = backend_.allocate(kBytes * ranks_);
    backend_.upload(mine.get(), pattern(kCount, rank_, ++trial_).data(), kBytes);
    route_.all_gather(mine.get(), all.get(), kBytes);
    await();
    const std::vector<float> gathered = read<float>(all, kCount * ranks_);
    for (int sender = 0; sender < ranks_; ++sender) {
      require_intact(
          std::ranges::equal(std::span(gathered).subspan(sender * kCount, kCount), pattern(kCount, sender, trial_)));
    }
  }

  /// Takes the best run, since other programs can only add to the time.
  double microseconds_per_exchange(int rows, int exchanges) {
    std::chrono::duration<double, std::micro> best = Clock::duration::max();
    for (int run = 0; run < kTimedRuns; ++run) {
      const Clock::time_point start = Clock::now();
      for (int i = 0; i < exchanges; ++i) rows <= kMaxRoundRows ? route_.add_norm(op(rows)) : queue_in_lanes(rows);
      await();
      best = std::min<decltype(best)>(best, Clock::now() - start);
    }
    return best.count() / exchanges;
  }

 private:
  [[nodiscard]] kernels::AddNorm op(int rows) const {
    return {.update = {.data = reinterpret_cast<float*>(update_.get()), .stride = kRowShift},
            .residual = reinterpret_cast<float*>(residual_.get()),
            .accumulate = false,
            .norm = {.weight = reinterpret_cast<float*>(weight_.get()), .width = width_, .epsilon = 1},
            .rows = rows,
            .out = {.data = reinterpret_cast<Half*>(out_.get()), .stride = width_}};
  }

  /// Uploads this rank's next update, and returns the sum of all ranks'.
  std::vector<float> draw_updates() {
    ++trial_;
    std::vector<float> sums(update_values_);
    for (int sender = 0; sender < ranks_; ++sender) {
      const std::vector<float> values = pattern(update_values_, sender, trial_);
      if (sender == rank_) backend_.upload(update_.get(), values.data(), std::span(values).size_bytes());
      std::ranges::transform(sums, values, sums.begin(), std::plus());
    }
    return sums;
  }

  void queue_in_lanes(int rows) {
    const int lane_rows = rows / kLanes;
    for (int lane = 0; lane < kLanes; ++lane)
      route_.bulk->begin_add_norm(op(rows).slice(lane * lane_rows, lane_rows), lane);
  }

  /// Returns once the exchanges have ended. A link's waits have no limit of their own, so this sets one.
  void await() {
    for (int lane = 0; lane < kLanes; ++lane) route_.finish_add_norm(lane);
    const Clock::time_point deadline = Clock::now() + kPatience;
    bool is_late = false;
    while (cudaStreamQuery(cuda::context_of(backend_).stream) == cudaErrorNotReady) {
      is_late = Clock::now() > deadline;
      if (is_late) route_.bulk->abandon();
      std::this_thread::yield();
    }
    backend_.synchronize();
    if (is_late) throw Error(fmt::format("another rank's data did not arrive within {} s", kPatience.count()));
    route_.check();
  }

  template <typename T>
  std::vector<T> read(const kernels::Memory& memory, std::size_t count) {
    std::vector<T> values(count);
    backend_.download(values.data(), memory.get(), std::span(values).size_bytes());
    return values;
  }

  GpuCollective& route_;
  kernels::Backend& backend_;
  int rank_;
  int ranks_;
  int width_;
  int trial_ = 0;
  std::size_t update_values_;
  kernels::Memory update_;
  kernels::Memory weight_;
  kernels::Memory residual_;
  kernels::Memory out_;
};

}  // namespace

ProbeTimes probe(GpuCollective& route, kernels::Backend& backend, HostGroup& group, const CollectiveOptions& options) {
  const int all_rows = kLanes * rows_in_lane(options);
  std::optional<Trials> trials;
  group.together([&] { trials.emplace(route, backend, group, all_rows, options.width); });

  // Both halves of a mailbox, and one of them again.
  for (int i = 0; i < 3; ++i) group.together([&] { trials->check_gather(); });
  group.together([&] { trials->check_sums(kMaxRoundRows); });
  group.together([&] { trials->check_sums(all_rows); });
  if (route.bulk->scatters()) group.together([&] { trials->check_shares(all_rows); });

  const auto time = [&](int rows, int exchanges) {
    double microseconds = 0;
    group.together([&] { microseconds = trials->microseconds_per_exchange(rows, exchanges); });
    return std::ranges::max(group.gather(microseconds));
  };
  const int bulk_rows = all_rows - kLanes * kPageTokens;
  return {.small_us = time(kTimedRoundRows, 16), .bulk_us = time(bulk_rows, 2), .bulk_rows = bulk_rows};
}

}  // namespace tandem::worker
