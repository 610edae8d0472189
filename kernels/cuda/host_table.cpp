#include "kernels/cuda/host_table.hpp"

#include <algorithm>
#include <cstring>

#include "common/error.hpp"
#include "kernels/cuda/host_memory.hpp"
#include "kernels/cuda/weight_loader.hpp"

namespace tandem::kernels::cuda {
namespace {

WeightSource some_rows(const WeightSource& source, int first, int count) {
  WeightSource part = source;
  part.rows.assign(source.rows.begin() + first, source.rows.begin() + first + count);
  return part;
}

Segment& only_segment(Weights& weights) {
  std::vector<Segment>& segments = static_cast<PackedWeights&>(weights).segments;
  if (segments.size() != 1) throw Error("the rows of an embedding table must be of one type");
  return segments.front();
}

}  // namespace

HostTable::HostTable(const Context& context, const WeightSource& source) : Weights(source), context_(context) {
  WeightLoader loader(context);  // The backend's own would place these in the memory that is reserved for others.
  small_ = loader.load(some_rows(source, 0, 1));
  Segment& segment = only_segment(*small_);
  slab_bytes_ = static_cast<int>(segment.packed_bytes(kSlab));
  for (int first = 0; first < rows; first += kPieceSlabs * kSlab) {
    add_piece(loader, some_rows(source, first, std::min(kPieceSlabs * kSlab, rows - first)));
  }

  batch_ = device_memory(batch_bytes(kBatch));
  segment.rows = kBatch * kSlab;
  segment.row_scales = reinterpret_cast<float*>(batch_.get() + offsetof(Batch, scales));
  segment.records = batch_.get() + sizeof(Batch);
  if (std::ranges::all_of(pieces_, is_pinned)) {
    const std::size_t bytes = std::span(addresses_).size_bytes();
    device_addresses_ = device_memory(bytes);
    check(cudaMemcpyAsync(device_addresses_.get(), addresses_.data(), bytes, cudaMemcpyHostToDevice, context.stream));
  } else {
    bounce_ = pinned_memory(batch_bytes(kBatch));
  }
  check(cudaStreamSynchronize(context.stream));
}

void HostTable::add_piece(WeightLoader& loader, const WeightSource& source) {
  constexpr std::size_t kScaleBytes = sizeof(float) * kPieceSlabs * kSlab;
  const std::unique_ptr<Weights> packed = loader.load(source);
  const Segment& segment = only_segment(*packed);
  const std::size_t record_bytes = segment.packed_bytes(segment.rows);
  std::byte* piece = pieces_.emplace_back(host_memory(kScaleBytes + record_bytes)).get();
  addresses_.push_back(piece);
  std::fill_n(reinterpret_cast<float*>(piece), segment.rows, 1.0F);
  if (segment.row_scales != nullptr) {
    check(cudaMemcpyAsync(piece, segment.row_scales, sizeof(float) * segment.rows, cudaMemcpyDefault, context_.stream));
  }
  check(cudaMemcpyAsync(piece + kScaleBytes, segment.records, record_bytes, cudaMemcpyDefault, context_.stream));
  check(cudaStreamSynchronize(context_.stream));
}

Partials HostTable::embed(const Embed& op) const {
  for (int first = 0; first < op.rows; first += kBatch) {
    const int count = std::min(kBatch, op.rows - first);
    if (device_addresses_) {
      const Slabs slabs{reinterpret_cast<const std::byte* const*>(device_addresses_.get()), rows, slab_bytes_};
      gather_slabs(context_, slabs, op.tokens + first, op.first_token, count, reinterpret_cast<Batch*>(batch_.get()));
    } else {
      gather_on_host(op.tokens + first, op.first_token, count);
    }
    const auto* small_rows = reinterpret_cast<const int*>(batch_.get() + offsetof(Batch, rows));
    cuda::embed(context_, {small_.get(), 0, small_rows, count, op.scratch + std::ptrdiff_t{first} * columns});
  }
  return {op.scratch, columns};
}

/// The tokens are known only on the GPU, so the stream itself calls the CPU.
void HostTable::gather_on_host(const int* tokens, int first_token, int count) const {
  HostGather& gather = gathers_[count];
  if (gather.table == nullptr) gather = {this, first_token, count};
  if (gather.first_token != first_token) throw Error("a table in host memory has one first token");
  check(cudaMemcpyAsync(bounce_.get(), tokens, sizeof(int) * count, cudaMemcpyDeviceToHost, context_.stream));
  check(cudaLaunchHostFunc(context_.stream, fill_bounce, &gather));
  check(cudaMemcpyAsync(batch_.get(), bounce_.get(), batch_bytes(count), cudaMemcpyHostToDevice, context_.stream));
}

void HostTable::fill_bounce(void* gather) {
  const auto [table, first_token, tokens] = *static_cast<const HostGather*>(gather);
  const Slabs slabs{table->addresses_.data(), table->rows, table->slab_bytes_};
  auto& batch = *reinterpret_cast<Batch*>(table->bounce_.get());
  for (int i = 0; i < tokens; ++i) {
    const int row = batch.rows[i] - first_token;  // It holds the token so far.
    batch.rows[i] = -1;
    if (row < 0 || row >= slabs.rows) continue;
    batch.rows[i] = i * kSlab + row % kSlab;
    std::copy_n(slabs.scales(row), kSlab, batch.scales[i]);
    std::memcpy(table->bounce_.get() + table->batch_bytes(i), slabs.records(row), slabs.slab_bytes);
  }
}

}  // namespace tandem::kernels::cuda
