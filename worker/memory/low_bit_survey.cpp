#include "worker/memory/low_bit_survey.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <limits>

#include "common/quant/gpu_bytes.hpp"

namespace tandem::worker {
namespace {

using kernels::WeightSource;

constexpr std::size_t kSurveyedRows = 1024;
/// At 2 bits each, these are more than the L2 cache of most cards holds, so they stream as a round's weights do.
constexpr std::uint64_t kMostTimedWeights = std::uint64_t{1} << 28U;
constexpr int kTimedRows = 5;  ///< One sequence with four drafts.
/// The forms take turns, so that neither is judged only while the card's clock is still rising.
constexpr int kTimedTurns = 8;
constexpr int kProductsInTurn = 16;

std::size_t growth_of(const kernels::Backend& backend, const MatrixShare& share) {
  WeightSource outline = share.outline();
  outline.compact = true;
  const std::size_t compact = backend.weight_bytes(outline);
  outline.compact = false;
  return std::max(backend.weight_bytes(outline), compact) - compact;
}

std::uint64_t columns_in(const MatrixShare& share) {
  return WeightSource{.rows = {}, .runs = share.runs, .owner = {}}.columns();
}

/// The rows of `sample` over and over, as a table, since that needs no scratch.
WeightSource repeat_rows(const MatrixShare& sample, std::uint64_t weights) {
  WeightSource source = sample.source(nullptr);
  source.role = kernels::WeightRole::kTable;
  source.inputs.clear();
  const std::size_t distinct = source.rows.size();
  source.rows.resize(weights / source.columns());
  for (std::size_t i = 0; i < source.rows.size(); ++i) {
    source.rows[i] = source.rows[i % distinct];
    source.rows[i].input = -1;
  }
  return source;
}

/// Milliseconds for one product, compact and then expanded.
std::array<double, 2> time_both_forms(kernels::Backend& backend, WeightSource source) {
  std::array<std::unique_ptr<kernels::Weights>, 2> forms;
  for (std::size_t form = 0; form < forms.size(); ++form) {
    source.compact = form == 0;
    forms[form] = backend.load(source);
  }
  const kernels::Memory x = backend.allocate(sizeof(Half) * kTimedRows * source.columns());
  const kernels::Memory y = backend.allocate(sizeof(float) * kTimedRows * kernels::product_stride(forms[0]->rows));
  kernels::Linear product{.x = {reinterpret_cast<Half*>(x.get()), source.columns()},
                          .rows = kTimedRows,
                          .scratch = reinterpret_cast<float*>(y.get())};
  std::array<double, 2> fastest{};
  fastest.fill(std::numeric_limits<double>::infinity());
  for (int turn = 0; turn < kTimedTurns; ++turn) {
    for (std::size_t form = 0; form < forms.size(); ++form) {
      product.weights = forms[form].get();
      backend.synchronize();
      const auto start = std::chrono::steady_clock::now();
      for (int i = 0; i < kProductsInTurn; ++i) backend.linear(product);
      backend.synchronize();
      const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
      fastest[form] = std::min(fastest[form], time.count() / kProductsInTurn);
    }
  }
  return fastest;
}

}  // namespace

bool has_two_forms(const kernels::Backend& backend, const MatrixShare& share) {
  const auto is_low_bit = [](const MatrixPart& part) { return has_compact_form(part.stored.type); };
  return may_be_compact(share) && !share.only_looked_up && std::ranges::any_of(share.parts, is_low_bit) &&
         growth_of(backend, share) > 0;
}

void LowBitSurvey::add(const MatrixShare& share) {
  proto::LowBitMatrix& matrix = matrices_.emplace_back(proto::LowBitMatrix{.growth = growth_of(backend_, share)});
  std::map<BlockType, std::uint64_t> weights;
  for (const MatrixPart& part : share.parts) {
    if (!has_compact_form(part.stored.type)) continue;
    weights[part.stored.type] += part.rows.size() * columns_in(share);
    MatrixShare& sample = samples_[part.stored.type].rows;
    if (!sample.parts.empty()) continue;
    sample = {share.role, {part}, share.runs};
    sample.parts[0].rows.resize(std::min(part.rows.size(), kSurveyedRows));
  }
  for (const auto& [type, count] : weights) {
    matrix.types.push_back({std::string(block_info(type).name), count});
    samples_[type].weights += count;
  }
}

proto::FormTimes LowBitSurvey::time() const {
  proto::FormTimes times;
  for (const auto& [type, sample] : samples_) {
    const std::uint64_t timed = std::min(sample.weights, kMostTimedWeights);
    const auto [compact, expanded] = time_both_forms(backend_, repeat_rows(sample.rows, timed));
    const double scale = static_cast<double>(sample.weights) / static_cast<double>(timed);
    times.types.push_back({std::string(block_info(type).name), compact * scale, expanded * scale, sample.weights});
  }
  return times;
}

}  // namespace tandem::worker
