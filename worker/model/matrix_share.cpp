#include "worker/model/matrix_share.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "common/parallel.hpp"

namespace tandem::worker {
namespace {

using kernels::ColumnRun;
using kernels::WeightSource;

constexpr std::size_t kMostWriterThreads = 16;

struct RowMemory {
  std::shared_ptr<const void> file;
  std::vector<std::unique_ptr<std::byte[]>> written;
};

/// The multiples of `grain` columns in which any column has an input.
std::vector<ColumnRun> runs_with_input(std::span<const int> input_of_column, int grain) {
  std::vector<ColumnRun> runs;
  for (int first = 0; first < std::ssize(input_of_column); first += grain) {
    if (std::ranges::max(input_of_column.subspan(first, grain)) < 0) continue;
    if (runs.empty() || runs.back().first + runs.back().count != first) runs.push_back({first, 0});
    runs.back().count += grain;
  }
  return runs;
}

int columns_of(const std::vector<ColumnRun>& runs) {
  return WeightSource{.rows = {}, .runs = runs, .owner = {}}.columns();
}

/// Where a row of a share's stack goes among its `rows` rows.
std::size_t place_of(const MatrixShare& share, std::size_t row, std::size_t rows) {
  return share.alternates ? row % (rows / 2) * 2 + row / (rows / 2) : row;
}

/// A row whose blocks must be written before a backend can read them.
struct WrittenRow {
  const StoredMatrix* stored;
  int row;
  std::byte* out;
};

}  // namespace

WeightSource MatrixShare::outline() const {
  WeightSource result{role, {}, runs, nullptr};
  result.compact = compact;
  result.experts = experts;
  std::size_t total = 0;
  for (const MatrixPart& part : parts) total += part.rows.size();
  result.rows.resize(total);
  std::size_t done = 0;
  for (const auto& [stored, rows] : parts) {
    int input = -1;
    if (!stored.input.empty()) {
      input = static_cast<int>(std::ranges::find(result.inputs, stored.input) - result.inputs.begin());
      if (input == std::ssize(result.inputs)) result.inputs.push_back(stored.input);
    }
    for (const int row : rows)
      result.rows[place_of(*this, done++, total)] = {stored.type, nullptr, stored.row_scale(row), input};
  }
  return result;
}

WeightSource MatrixShare::source(const std::shared_ptr<const void>& file) const {
  WeightSource result = outline();
  const auto memory = std::make_shared<RowMemory>(RowMemory{file, {}});
  result.owner = memory;
  // Written rows hold only the runs. Parts share their runs, so if that moves columns, every part is copied.
  const bool only_runs = std::ranges::any_of(
      parts, [&](const MatrixPart& part) { return part.stored.writer && part.stored.columns != result.columns(); });
  if (only_runs) result.runs = {{0, result.columns()}};

  std::vector<WrittenRow> written;
  std::size_t done = 0;
  const auto next_data = [&]() -> const std::byte*& {
    return result.rows[place_of(*this, done++, result.rows.size())].data;
  };
  for (const auto& [stored, rows] : parts) {
    if (!only_runs && !stored.writer) {
      for (const int row : rows) next_data() = stored.row(row);
      continue;
    }
    const std::size_t row_bytes = stored_bytes(stored.type, result.columns());
    std::byte* out =
        memory->written.emplace_back(std::make_unique_for_overwrite<std::byte[]>(rows.size() * row_bytes)).get();
    for (const int row : rows) {
      written.push_back({&stored, row, out});
      next_data() = std::exchange(out, out + row_bytes);
    }
  }
  for_each_range(written.size(), kMostWriterThreads, [&](std::size_t begin, std::size_t end) {
    for (auto [stored, row, out] : std::span(written).subspan(begin, end - begin)) {
      for (const ColumnRun& run : runs) {
        stored->copy_blocks(row, run.first, run.count, out);
        out += stored_bytes(stored->type, run.count);
      }
    }
  });
  return result;
}

MatrixShare share_of_columns(StoredMatrix stored, std::span<const int> inputs, int least_grain) {
  const InputMap& whole = stored.input;
  std::vector<int> place_in_x(stored.columns, -1);
  for (int i = 0; i < std::ssize(inputs); ++i) place_in_x[inputs[i]] = i;
  std::vector<int> input_of_column = place_in_x;
  for (std::size_t c = 0; c < whole.columns.size(); ++c) input_of_column[c] = place_in_x[whole.columns[c]];

  const int grain = std::max({block_info(stored.type).values, whole.hadamard_size, least_grain});
  std::vector<ColumnRun> runs = runs_with_input(input_of_column, grain);
  if (columns_of(runs) % kernels::kColumnMultiple != 0)
    runs = runs_with_input(input_of_column, kernels::kColumnMultiple);

  InputMap mine{.hadamard_size = whole.hadamard_size};
  for (const ColumnRun& run : runs) {
    for (int c = run.first; c < run.first + run.count; ++c) {
      mine.columns.push_back(input_of_column[c]);
      if (!whole.factors.empty()) mine.factors.push_back(whole.factors[c]);
    }
  }
  if (mine.columns == integers_from(0, columns_of(runs))) mine.columns.clear();
  stored.input = std::move(mine);
  std::vector<int> rows = integers_from(0, stored.rows);
  return {kernels::WeightRole::kProjection, {{std::move(stored), std::move(rows)}}, std::move(runs)};
}

std::vector<int> integers_from(int first, int count) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

}  // namespace tandem::worker
