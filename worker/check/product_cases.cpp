#include "worker/check/product_cases.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "common/quant/gpu_bytes.hpp"
#include "worker/check/expert_cases.hpp"

namespace tandem::worker::self_check {
namespace {

using kernels::WeightRole;
using kernels::WeightSource;

constexpr std::size_t kSampledRows = 256;  ///< Of each stored matrix. They are adjacent, so a cold disk seeks once.
/// The input's rows repeat, so the CPU multiplies only this many. A prime shows a row in the wrong place of a tile.
constexpr int kDistinctRows = 13;
/// Each number of 8-row tiles has its own machine code.
constexpr std::array kRoundRows{1, 5, 16, 24, 32, 40, 48, 56, kMaxRoundRows};
/// One is streamed in several passes, and the other goes to cuBLAS.
constexpr std::array kPrefillRows{130, 1100};

int input_width(const WeightSource& source) {
  int width = source.columns();
  for (const InputMap& input : source.inputs) {
    if (!input.columns.empty()) width = std::max(width, std::ranges::max(input.columns) + 1);
  }
  return round_up(width, kernels::kColumnMultiple);
}

/// One product for each of `row_counts`, which ascend.
std::vector<Values> multiply(kernels::Backend& backend, const WeightSource& source, std::span<const int> row_counts) {
  Workspace space(backend);
  const std::unique_ptr<kernels::Weights> weights = backend.load(source);
  const int width = input_width(source);
  const int most_rows = round_up(row_counts.back(), kDistinctRows);
  std::vector<Half> distinct;
  for (const float value : noise(std::size_t{kDistinctRows} * width, 0)) distinct.push_back(to_half(value));
  const kernels::HalfRows x = space.half_rows(most_rows, width);
  for (int row = 0; row < most_rows; row += kDistinctRows) {
    backend.upload(x.row(row), distinct.data(), std::span(distinct).size_bytes());
  }
  auto* scratch = space.zeros<float>(kernels::product_floats(weights->rows, most_rows));
  const kernels::HalfRows gated = space.half_rows(most_rows, kernels::product_stride(weights->rows / 2));

  std::vector<Values> results;
  for (const int rows : row_counts) {
    const kernels::Linear product{weights.get(), x, rows, scratch};
    if (source.role == WeightRole::kGated) {
      backend.gated_linear({product, gated});
      results.push_back(space.take(gated, rows, weights->rows / 2));
    } else {
      results.push_back(space.take(backend.linear(product), rows, weights->rows));
    }
  }
  return results;
}

Values look_up(kernels::Backend& backend, const WeightSource& source) {
  Workspace space(backend);
  const std::unique_ptr<kernels::Weights> table = backend.load(source);
  std::vector<int> tokens(kDistinctRows);
  for (int i = 0; i < kDistinctRows; ++i) tokens[i] = i * table->rows / kDistinctRows;
  auto* scratch = space.zeros<float>(std::size_t{kDistinctRows} * table->columns);
  return space.take(backend.embed({table.get(), 0, space.copy_of(tokens), kDistinctRows, scratch}), kDistinctRows,
                    table->columns);
}

std::set<std::string_view> type_names(const MatrixShare& share) {
  std::set<std::string_view> names;
  for (const MatrixPart& part : share.parts) names.insert(block_info(part.stored.type).name);
  return names;
}

bool keeps_compact(const MatrixShare& share) {
  return share.compact &&
         std::ranges::any_of(share.parts, [](const MatrixPart& part) { return has_compact_form(part.stored.type); });
}

}  // namespace

void MatrixSamples::add(const MatrixShare& share) {
  int columns = 0;
  for (const kernels::ColumnRun& run : share.runs) columns += run.count;
  if (share.role == WeightRole::kExperts) {
    for (const MatrixPart& part : share.parts) {
      const bool is_new =
          kinds_.emplace(share.role, part.stored.type, columns, !part.stored.input.empty(), false, false).second;
      if (is_new) samples_.push_back(sample_experts(part, share.runs));
    }
    return;
  }
  const bool is_mixed = type_names(share).size() > 1;
  const bool is_compact = keeps_compact(share);
  const std::size_t known = kinds_.size();
  for (const MatrixPart& part : share.parts) {
    kinds_.emplace(share.role, part.stored.type, columns, !part.stored.input.empty(), is_mixed, is_compact);
  }
  if (kinds_.size() == known) return;
  for (MatrixPart& part : samples_.emplace_back(share).parts)
    part.rows.resize(std::min(part.rows.size(), kSampledRows));
}

std::vector<Case> MatrixSamples::cases() const {
  std::vector<Case> cases;
  for (const MatrixShare& sample : samples_) {
    const WeightSource source = sample.source(nullptr);
    const std::string weights = fmt::format("{}{} weights of {} columns", keeps_compact(sample) ? "compact " : "",
                                            fmt::join(type_names(sample), " and "), source.columns());
    if (source.role == WeightRole::kExperts) {
      std::ranges::move(expert_cases(source, input_width(source), weights), std::back_inserter(cases));
      continue;
    }
    const auto add_product = [&](const char* step, std::span<const int> row_counts) {
      cases.push_back(
          {fmt::format("{} {}product with {}", step, source.role == WeightRole::kGated ? "gated " : "", weights),
           [source](kernels::Backend& cpu) { return multiply(cpu, source, std::array{kDistinctRows}).front(); },
           [source, row_counts](kernels::Backend& backend) { return multiply(backend, source, row_counts); }});
    };
    add_product("round", kRoundRows);
    if (source.role != WeightRole::kTable) {
      add_product("prefill", kPrefillRows);
    } else if (std::ranges::all_of(source.inputs, [](const InputMap& input) { return input.columns.empty(); })) {
      cases.push_back(same_on_both("embedding from " + weights,
                                   [source](kernels::Backend& backend) { return look_up(backend, source); }));
    }
  }
  return cases;
}

}  // namespace tandem::worker::self_check
