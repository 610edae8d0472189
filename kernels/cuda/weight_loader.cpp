#include "kernels/cuda/weight_loader.hpp"

#include <algorithm>
#include <cstring>
#include <thread>
#include <vector>

namespace tandem::kernels::cuda {
namespace {

constexpr std::size_t kAlignment = 256;
constexpr int kBatchRowMultiple = 32;  // Records hold this many rows.

std::vector<Segment> segments_of(const WeightSource& source) {
  std::vector<Segment> segments;
  int index = 0;
  for (const SourceRow& row : source.rows) {
    if (segments.empty() || segments.back().type != row.type)
      segments.push_back({row.type, index, 0, source.columns()});
    ++segments.back().rows;
    ++index;
  }
  return segments;
}

std::size_t aligned_bytes(const Segment& segment) {
  return round_up(packed_bytes(segment.type, segment.rows, segment.columns), kAlignment);
}

std::vector<SourceRow> interleave_halves(const std::vector<SourceRow>& rows) {
  std::vector<SourceRow> result(rows.size());
  for (std::size_t i = 0; i < rows.size(); ++i) result[i] = rows[i % 2 * (rows.size() / 2) + i / 2];
  return result;
}

/// Page faults on the mapped file make one thread several times slower than the link to the GPU.
void gather(std::span<const SourceRow> rows, std::span<const ColumnRun> runs, std::size_t row_bytes, std::byte* out) {
  constexpr std::size_t kBytesPerThread = std::size_t{2} << 20U;
  const std::size_t most = std::clamp(std::thread::hardware_concurrency(), 1U, 8U);
  const std::size_t count = std::min(ceil_div(rows.size() * row_bytes, kBytesPerThread), most);
  std::vector<std::jthread> threads;
  for (std::size_t part = 0; part < count; ++part) {
    threads.emplace_back([=] {
      for (std::size_t i = rows.size() * part / count; i < rows.size() * (part + 1) / count; ++i) {
        std::byte* to = out + i * row_bytes;
        for (const ColumnRun& run : runs) {
          const std::size_t bytes = stored_bytes(rows[i].type, run.count);
          std::memcpy(to, rows[i].data + stored_bytes(rows[i].type, run.first), bytes);
          to += bytes;
        }
      }
    });
  }
}

}  // namespace

WeightLoader::WeightLoader(const Context& context) : context_(context) {}

std::size_t WeightLoader::weight_bytes(const WeightSource& source) {
  std::size_t bytes = 0;
  for (const Segment& segment : segments_of(source)) bytes += aligned_bytes(segment);
  return bytes;
}

std::size_t WeightLoader::scratch_bytes(const WeightSource& source) {
  if (source.role == WeightRole::kTable) return kStagingBytes;
  return std::max(kStagingBytes,
                  sizeof(Half) * product_stride(static_cast<int>(source.rows.size())) * source.columns());
}

void WeightLoader::reserve(std::size_t bytes) {
  reserved_ = device_memory(bytes);
  unused_ = {reserved_->get(), bytes};
}

std::unique_ptr<Weights> WeightLoader::load(const WeightSource& source) {
  if (const std::size_t needed = scratch_bytes(source); needed > scratch_bytes_) {
    check(cudaStreamSynchronize(context_.stream));
    scratch_.reset();
    scratch_ = device_memory(needed);
    scratch_bytes_ = needed;
  }
  auto weights = std::make_unique<PackedWeights>(source);
  weights->segments = segments_of(source);
  weights->interleaved = source.role == WeightRole::kGated && weights->segments.size() == 1;
  const std::vector<SourceRow> rows = weights->interleaved ? interleave_halves(source.rows) : source.rows;
  std::byte* next = place(*weights, weight_bytes(source));
  for (Segment& segment : weights->segments) {
    segment.records = next;
    next += aligned_bytes(segment);
    fill(segment, std::span(rows).subspan(segment.first_row, segment.rows), source.runs);
  }
  return weights;
}

std::byte* WeightLoader::place(PackedWeights& weights, std::size_t bytes) {
  if (bytes > unused_.size()) return weights.memory.emplace(device_memory(bytes)).get();
  std::byte* first = unused_.data();
  unused_ = unused_.subspan(bytes);
  return first;
}

void WeightLoader::fill(const Segment& segment, std::span<const SourceRow> rows, std::span<const ColumnRun> runs) {
  const std::size_t row_bytes = stored_bytes(segment.type, segment.columns);
  const int batch_rows = static_cast<int>(kStagingBytes / row_bytes) / kBatchRowMultiple * kBatchRowMultiple;
  for (int first = 0; first < segment.rows; first += batch_rows) {
    Segment batch = segment;
    batch.rows = std::min(batch_rows, segment.rows - first);
    batch.records += packed_bytes(segment.type, first, segment.columns);

    Staging& staging = staging_[batches_++ % staging_.size()];
    staging.copied.wait();
    gather(rows.subspan(first, batch.rows), runs, row_bytes, staging.memory.get());
    check(cudaMemcpyAsync(scratch_.get(), staging.memory.get(), batch.rows * row_bytes, cudaMemcpyHostToDevice,
                          context_.stream));
    staging.copied.record(context_.stream);
    pack(context_, batch, scratch_.get());
  }
}

}  // namespace tandem::kernels::cuda
