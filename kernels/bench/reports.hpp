// What the benchmark prints.
#pragma once

#include <string_view>

#include "kernels/bench/workload.hpp"

namespace tandem::kernels::bench {

inline constexpr int kLongestChunk = 4096;

void print_point(Workload& workload, const Rows& rows);

/// Times one sequence of 1 to kLongestChunk rows: every count, or all small ones and both sides of the likely edges.
/// They are a round where one can be that wide, unless `prefill`. Returns the number of cliffs.
int print_sweep(Workload& workload, int depth, bool prefill, bool every_count);

/// Times every op whose name contains `filter`, and adds the times up to whole passes.
void print_suite(Card& card, const Geometry& model, std::string_view filter);

}  // namespace tandem::kernels::bench
