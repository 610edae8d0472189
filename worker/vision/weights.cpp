#include "worker/vision/weights.hpp"

#include <algorithm>
#include <string>

#include "worker/cache/hash.hpp"

namespace tandem::worker {
namespace {

/// Fills zeroed host memory with a rank's share of each tensor.
class ShareReader {
 public:
  ShareReader(const VisionFile& file, const TowerShape& shape) : file_(file), shape_(shape) {}

  void read(const EndWeights& ends) {
    const VisionConfig& config = shape_.config;
    copy(read_layer("patch_embed.proj", config.width, kPatchValues), 0, 0, ends.patch);
    std::ranges::copy(values("pos_embed.weight", config.positions * config.width), ends.positions);
    read_norm("merger.norm", ends.merger.norm);
    read_mlp("merger.", kCellPatches * config.width, ends.merger);
  }

  void read(int index, const BlockWeights& block) {
    const std::string prefix = "blocks." + std::to_string(index) + ".";
    const int width = shape_.config.width;
    const int share = block.query.outputs;
    const int first = shape_.rank * share;
    DenseWeights key = block.key_value;
    key.outputs = share;
    DenseWeights value = key;
    value.matrix += std::ptrdiff_t{share} * width;
    value.bias += share;

    read_norm(prefix + "norm1", block.norm);
    const Layer qkv = read_layer(prefix + "attn.qkv", 3 * width, width);
    copy(qkv, first, 0, block.query);
    copy(qkv, width + first, 0, key);
    copy(qkv, 2 * width + first, 0, value);
    copy(read_layer(prefix + "attn.proj", width, width), 0, first, block.output);
    read_norm(prefix + "norm2", block.mlp.norm);
    read_mlp(prefix + "mlp.", shape_.config.mlp_size, block.mlp);
  }

  [[nodiscard]] std::uint64_t hash() const { return hash_; }

 private:
  struct Layer {
    int outputs;
    int columns;
    std::vector<float> matrix;
    std::vector<float> bias;
  };

  /// As much of the layer, from a row and a column on, as it has and `to` holds.
  static void copy(const Layer& layer, int first_row, int first_column, const DenseWeights& to) {
    constexpr float kLargestHalf = 65504;
    const int columns = std::min(to.columns, layer.columns - first_column);
    for (std::ptrdiff_t row = 0; row < std::min(to.outputs, layer.outputs - first_row); ++row) {
      const float* from = layer.matrix.data() + (first_row + row) * layer.columns;
      Half* out = to.matrix + row * to.columns;
      for (int i = 0; i < columns; ++i)
        out[i] = to_half(std::clamp(from[first_column + i], -kLargestHalf, kLargestHalf));
      to.bias[row] = layer.bias[first_row + row];
    }
  }

  std::vector<float> values(const std::string& name, int count) {
    std::vector<float> values = file_.values(name, count);
    hash_ = hash_items(values, hash_);
    return values;
  }

  Layer read_layer(const std::string& name, int outputs, int columns) {
    return {outputs, columns, values(name + ".weight", outputs * columns), values(name + ".bias", outputs)};
  }

  void read_norm(const std::string& name, const LayerNormWeights& norm) {
    std::ranges::copy(values(name + ".weight", shape_.config.width), norm.weight);
    std::ranges::copy(values(name + ".bias", shape_.config.width), norm.bias);
  }

  void read_mlp(const std::string& prefix, int inner_size, const MlpWeights& mlp) {
    const int first = shape_.rank * mlp.up.outputs;
    copy(read_layer(prefix + "linear_fc1", inner_size, mlp.up.columns), first, 0, mlp.up);
    copy(read_layer(prefix + "linear_fc2", mlp.down.outputs, inner_size), 0, first, mlp.down);
  }

  const VisionFile& file_;
  const TowerShape& shape_;
  std::uint64_t hash_ = 0;
};

/// For how many blocks there is room, counting the one that the waiting blocks share.
int count_rooms(const TowerShape& shape, std::size_t budget) {
  const std::size_t left = budget - std::min(budget, bytes_of<EndWeights>(shape));
  return static_cast<int>(std::clamp<std::size_t>(left / bytes_of<BlockWeights>(shape), 1, shape.config.depth));
}

int count_resident_blocks(const TowerShape& shape, std::size_t budget) {
  const int rooms = count_rooms(shape, budget);
  return rooms == shape.config.depth ? rooms : rooms - 1;
}

}  // namespace

std::size_t TowerWeights::bytes(const TowerShape& shape, std::size_t budget) {
  return bytes_of<EndWeights>(shape) + count_rooms(shape, budget) * bytes_of<BlockWeights>(shape);
}

TowerWeights::TowerWeights(kernels::Backend& backend, const VisionFile& file, const TowerShape& shape,
                           std::size_t budget)
    : backend_(backend),
      shape_(shape),
      block_bytes_(bytes_of<BlockWeights>(shape)),
      resident_blocks_(count_resident_blocks(shape, budget)),
      memory_(backend.allocate(bytes(shape, budget))) {
  ShareReader reader(file, shape);
  std::vector<std::byte> host(bytes_of<EndWeights>(shape));
  Arena ends_arena(host.data());
  reader.read(EndWeights(shape, ends_arena));
  backend.upload(memory_.get(), host.data(), host.size());

  host.assign(block_bytes_, std::byte{});
  for (int block = 0; block < shape.config.depth; ++block) {
    Arena arena(host.data());
    reader.read(block, BlockWeights(shape, arena));
    if (block < resident_blocks_) {
      backend.upload(room_of(block), host.data(), host.size());
    } else {
      std::ranges::copy(host, waiting_blocks_.emplace_back(backend.allocate_staging(block_bytes_)).get());
    }
  }
  fingerprint_ = reader.hash();
}

EndWeights TowerWeights::ends() const {
  Arena arena(memory_.get());
  return {shape_, arena};
}

BlockWeights TowerWeights::fetch_block(int index) {
  if (index >= resident_blocks_) {
    backend_.copy_strided(
        {.to = room_of(index), .from = waiting_blocks_[index - resident_blocks_].get(), .width = block_bytes_});
  }
  Arena arena(room_of(index));
  return {shape_, arena};
}

std::byte* TowerWeights::room_of(int block) const {
  return memory_.get() + bytes_of<EndWeights>(shape_) + std::min(block, resident_blocks_) * block_bytes_;
}

}  // namespace tandem::worker
