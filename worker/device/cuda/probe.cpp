#include "worker/device/cuda/probe.hpp"

#include <algorithm>
#include <chrono>
#include <optional>

#include "common/error.hpp"

namespace tandem::worker {
namespace {

constexpr int kSmallRows = 4;
constexpr int kBulkRows = 2 * kMaxRoundRows;
constexpr int kCheckedRounds = 3;  ///< Uses both halves of an inbox, and one of them again.
constexpr int kTimedRuns = 3;
constexpr int kExchangesPerRun = 8;

/// Whole numbers, whose sums are exact in FP16. Data from a wrong place, rank or round does not match.
float pattern(std::size_t index, int rank, int round) {
  constexpr std::size_t kPrime = 509;
  return static_cast<float>((index + round) * (rank + 1) % kPrime);
}

/// Runs add_norm with known updates.
class Trial {
 public:
  Trial(Collective& collective, kernels::Backend& backend, int width)
      : collective_(collective), backend_(backend), memory_(backend.allocate(probe_bytes(width))) {
    const std::size_t values = std::size_t{kBulkRows} * width;
    update_ = reinterpret_cast<float*>(memory_.get());
    float* residual = update_ + values;
    float* weight = residual + values;
    op_ = {.update = {.data = update_, .stride = width},
           .residual = residual,
           .accumulate = false,
           .norm = {.weight = weight, .width = width, .epsilon = 1},
           .out = {.data = reinterpret_cast<Half*>(weight + width), .stride = width}};
  }

  void check_sums(int rows, int round, int rank, int ranks) {
    std::vector<float> values(static_cast<std::size_t>(rows) * op_.norm.width);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = pattern(i, rank, round);
    backend_.upload(update_, values.data(), values.size() * sizeof(float));
    run(rows, 1);
    backend_.download(values.data(), op_.residual, values.size() * sizeof(float));
    for (std::size_t i = 0; i < values.size(); ++i) {
      float sum = 0;
      for (int sender = 0; sender < ranks; ++sender) sum += pattern(i, sender, round);
      if (values[i] != sum) throw Error("data arrived corrupted");
    }
  }

  /// Takes the best run, since other programs can only add to the time.
  double microseconds_per_exchange(int rows) {
    using Clock = std::chrono::steady_clock;
    std::chrono::duration<double, std::micro> best = Clock::duration::max();
    for (int i = 0; i < kTimedRuns; ++i) {
      const Clock::time_point start = Clock::now();
      run(rows, kExchangesPerRun);
      best = std::min<decltype(best)>(best, Clock::now() - start);
    }
    return best.count() / kExchangesPerRun;
  }

 private:
  /// Returns once the exchanges have ended.
  void run(int rows, int exchanges) {
    op_.rows = rows;
    for (int i = 0; i < exchanges; ++i) collective_.add_norm(op_);
    float first = 0;
    backend_.download(&first, op_.residual, sizeof(first));
    collective_.check();
  }

  Collective& collective_;
  kernels::Backend& backend_;
  kernels::Memory memory_;
  float* update_ = nullptr;
  kernels::AddNorm op_;
};

}  // namespace

std::size_t probe_bytes(int width) { return (kBulkRows * (2 * sizeof(float) + sizeof(Half)) + sizeof(float)) * width; }

ProbeTimes probe(Collective& collective, kernels::Backend& backend, HostGroup& group,
                 const CollectiveOptions& options) {
  std::optional<Trial> trial;
  group.together([&] { trial.emplace(collective, backend, options.width); });

  int round = 0;
  const auto check_and_time = [&](int rows) {
    for (int i = 0; i < kCheckedRounds; ++i) {
      group.together([&] { trial->check_sums(rows, round++, group.rank(), group.ranks()); });
    }
    double microseconds = 0;
    group.together([&] { microseconds = trial->microseconds_per_exchange(rows); });
    return std::ranges::max(group.gather(microseconds));
  };
  ProbeTimes times;
  times.bulk_rows = std::min(kBulkRows, options.max_rows);
  times.small_us = check_and_time(std::min(kSmallRows, options.max_rows));
  times.bulk_us = check_and_time(times.bulk_rows);
  return times;
}

}  // namespace tandem::worker
