#include <fmt/format.h>

#include <cmath>
#include <cstdio>

#include "kernels/bench/reports.hpp"

namespace tandem::kernels::bench {
namespace {

/// What one more row may do to an op's time.
constexpr double kMostGrowth = 1.5;
constexpr double kLeastGrowth = 0.9;

void print_heading() { fmt::print("{:>5} {:>9} {:>6} {:>7} {:>9}\n", "rows", "us", "GB/s", "TFLOP/s", "cuBLAS us"); }

void print_line(const Rows& rows, const Measurement& result, std::string_view note = {}) {
  fmt::print("{:>5} {:9.1f} {:6.0f} {:>7} {:>9}{}\n", rows.name(), result.microseconds, result.gigabytes_per_second(),
             result.flops > 0 ? fmt::format("{:.1f}", result.teraflops()) : "-",
             result.cublas_microseconds ? fmt::format("{:.1f}", *result.cublas_microseconds) : "-", note);
  std::fflush(stdout);
}

/// Times jump where a tile fills up or the route changes.
bool borders_an_edge(int rows) {
  constexpr int kDenseRows = kMaxRoundRows + 8;
  const int tile = rows <= 513 ? 32 : 256;
  return rows <= kDenseRows || rows % tile <= 1;
}

}  // namespace

void print_point(Workload& workload, const Rows& rows) {
  print_heading();
  print_line(rows, workload.measure(rows));
}

int print_sweep(Workload& workload, int depth, bool prefill, bool every_count) {
  print_heading();
  int cliffs = 0;
  int last_width = 0;
  double last_microseconds = 0;
  for (int width = 1; width <= (workload.rounds_only() ? kMaxRoundRows : kLongestChunk); ++width) {
    if (!every_count && !borders_an_edge(width)) continue;
    const Rows rows{1, width, prefill || width > kMaxSequenceRows, depth};
    const Measurement result = workload.measure(rows);
    const double growth = last_width == 0 ? 1 : result.microseconds / last_microseconds;
    const bool cliff = growth < kLeastGrowth || growth > std::pow(kMostGrowth, width - last_width);
    print_line(rows, result, cliff ? fmt::format("  CLIFF {:+.0f}%", 100 * (growth - 1)) : "");
    cliffs += cliff ? 1 : 0;
    last_width = width;
    last_microseconds = result.microseconds;
  }
  fmt::print("Cliffs, where one more row adds over {:.0f}% or saves over {:.0f}%: {}\n", 100 * (kMostGrowth - 1),
             100 * (1 - kLeastGrowth), cliffs);
  return cliffs;
}

}  // namespace tandem::kernels::bench
