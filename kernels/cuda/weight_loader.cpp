#include "kernels/cuda/weight_loader.hpp"

#include <algorithm>
#include <vector>

#include "common/quant/codes.hpp"
#include "common/quant/gpu_bytes.hpp"
#include "kernels/cuda/compact_weights.hpp"
#include "kernels/cuda/products.hpp"
#include "kernels/cuda/staged_rows.hpp"

namespace tandem::kernels::cuda {
namespace {

constexpr std::size_t kAlignment = 256;
constexpr int kBatchRowMultiple = 32;  // Records hold this many rows.

/// Says where each part of a matrix lies from `base` on. With a null one, it only counts their bytes.
class Layout {
 public:
  Layout(const WeightSource& source, std::byte* base) : base_(base) {
    const int columns = source.columns();
    for (int index = 0; const SourceRow& row : source.rows) {
      if (segments.empty() || segments.back().type != row.type || segments.back().input != row.input) {
        const bool compact = source.compact && has_compact_form(row.type);
        segments.push_back((compact ? make_compact_segment : make_segment)(row, index, columns));
      }
      ++segments.back().rows;
      ++index;
    }
    const bool scaled = std::ranges::any_of(source.rows, [](const SourceRow& row) { return row.scale != 1; });
    for (Segment& segment : segments) {
      segment.records = take<std::byte>(segment.packed_bytes(segment.rows));
      segment.row_scales = take<float>(scaled || coding_of(segment.type) ? segment.rows : 0);
    }
    for (const InputMap& input : source.inputs) {
      inputs.push_back({take<int>(input.columns.size()), take<float>(input.factors.size()), input.hadamard_size});
    }
  }

  std::vector<Segment> segments;
  std::vector<DeviceInputMap> inputs;
  std::size_t bytes = 0;

 private:
  template <typename T>
  T* take(std::size_t count) {
    const std::size_t offset = bytes;
    bytes += round_up(count * sizeof(T), kAlignment);
    return base_ != nullptr && count > 0 ? reinterpret_cast<T*>(base_ + offset) : nullptr;
  }

  std::byte* base_;
};

/// The runtime has read pageable memory by the time it returns.
template <typename T>
void upload(const Context& context, T* to, const std::vector<T>& values) {
  if (to == nullptr) return;
  check(cudaMemcpyAsync(to, values.data(), std::span(values).size_bytes(), cudaMemcpyHostToDevice, context.stream));
}

std::vector<SourceRow> interleave_halves(const std::vector<SourceRow>& rows) {
  std::vector<SourceRow> result(rows.size());
  for (std::size_t i = 0; i < rows.size(); ++i) result[i] = rows[i % 2 * (rows.size() / 2) + i / 2];
  return result;
}

}  // namespace

WeightLoader::WeightLoader(const Context& context) : context_(context) {}

std::size_t WeightLoader::weight_bytes(const WeightSource& source) { return Layout(source, nullptr).bytes; }

std::size_t WeightLoader::scratch_bytes(const WeightSource& source) {
  return std::max(kStagingBytes, sizeof(Half) * product_scratch_halves(source));
}

void WeightLoader::reserve(std::size_t bytes) {
  reserved_ = device_memory(bytes);
  unused_ = {reserved_->get(), bytes};
}

std::unique_ptr<Weights> WeightLoader::load(const WeightSource& source) {
  if (const std::size_t needed = std::min(scratch_bytes(source), most_scratch_bytes_); needed > scratch_bytes_) {
    check(cudaStreamSynchronize(context_.stream));
    scratch_.reset();
    scratch_ = device_memory(needed);
    scratch_bytes_ = needed;
  }
  auto weights = std::make_unique<PackedWeights>(source);
  const Layout layout(source, place(*weights, weight_bytes(source)));
  weights->segments = layout.segments;
  weights->inputs = layout.inputs;
  weights->interleaved = source.role == WeightRole::kGated && weights->segments.size() == 1;
  const std::vector<SourceRow> rows = weights->interleaved ? interleave_halves(source.rows) : source.rows;
  for (Segment& segment : weights->segments) {
    if (segment.compact) share_grid(*weights, segment);
    fill(segment, std::span(rows).subspan(segment.first_row, segment.rows), source.runs);
  }
  for (std::size_t i = 0; i < source.inputs.size(); ++i) {
    upload(context_, layout.inputs[i].columns, source.inputs[i].columns);
    upload(context_, layout.inputs[i].factors, source.inputs[i].factors);
  }
  return weights;
}

std::byte* WeightLoader::place(PackedWeights& weights, std::size_t bytes) {
  if (bytes > unused_.size()) return weights.memory.emplace(device_memory(bytes)).get();
  std::byte* first = unused_.data();
  unused_ = unused_.subspan(bytes);
  return first;
}

void WeightLoader::share_grid(PackedWeights& weights, Segment& segment) {
  const auto [place, is_new] = grids_.try_emplace(segment.type);
  SharedGrid& grid = place->second;
  if (is_new) grid.words = grid_words(segment.type);
  if (grid.words.empty()) return;
  if (!grid.memory) {
    grid.memory = std::make_shared<const Memory>(device_memory(std::span(grid.words).size_bytes()));
    upload(context_, reinterpret_cast<std::uint32_t*>(grid.memory->get()), grid.words);
  }
  weights.grids.push_back(grid.memory);
  segment.alphabet.grid = reinterpret_cast<const std::uint32_t*>(grid.memory->get());
  segment.alphabet.grid_entries = static_cast<int>(grid.words.size());
}

void WeightLoader::fill(const Segment& segment, std::span<const SourceRow> rows, std::span<const ColumnRun> runs) {
  const std::size_t row_bytes = staged_row_bytes(segment);
  std::vector<float> scales(segment.rows);
  const int batch_rows = static_cast<int>(kStagingBytes / row_bytes) / kBatchRowMultiple * kBatchRowMultiple;
  for (int first = 0; first < segment.rows; first += batch_rows) {
    Segment batch = segment;
    batch.rows = std::min(batch_rows, segment.rows - first);
    batch.records += segment.packed_bytes(first);

    Staging& staging = staging_[batches_++ % staging_.size()];
    staging.copied.wait();
    stage_rows(segment, rows.subspan(first, batch.rows), runs, staging.memory.get(), &scales[first]);
    check(cudaMemcpyAsync(scratch_.get(), staging.memory.get(), batch.rows * row_bytes, cudaMemcpyHostToDevice,
                          context_.stream));
    staging.copied.record(context_.stream);
    pack(context_, batch, scratch_.get(), row_bytes);
  }
  upload(context_, segment.row_scales, scales);
}

}  // namespace tandem::kernels::cuda
