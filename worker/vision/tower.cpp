#include "worker/vision/tower.hpp"

#include <algorithm>
#include <cmath>
#include <string>

#include "common/error.hpp"

namespace tandem::worker {
namespace {

using kernels::BiasedRows;
using kernels::GeluForm;
using kernels::HalfRows;
using kernels::PatchRun;

std::size_t weight_budget(const TowerShape& shape, std::size_t budget) {
  return budget - std::min(budget, bytes_of<TowerBuffers>(shape));
}

void check_picture(const Picture& picture, int max_cells) {
  const std::string name = "a picture of " + std::to_string(picture.width) + " x " + std::to_string(picture.height);
  const auto is_side = [](int pixels) { return pixels > 0 && pixels % kCellPixels == 0; };
  if (!is_side(picture.width) || !is_side(picture.height) || picture.frames < 1 || picture.frames > 2 ||
      picture.rgb.size() != std::size_t{3} * picture.frames * picture.width * picture.height) {
    throw Error(name + " must have whole cells, one or two frames, and three bytes for each pixel");
  }
  if (picture.cells() > max_cells) {
    throw Error(name + " has more than the " + std::to_string(max_cells) + " cells that the vision tower has room for");
  }
}

}  // namespace

Tower::Tower(kernels::Backend& backend, Collective& collective, const CollectiveOptions& limits, const VisionFile& file,
             const TowerShape& shape, std::size_t budget)
    : backend_(backend),
      ops_(backend.make_vision_ops()),
      collective_(collective),
      exchange_values_(std::size_t{1} * limits.max_rows * limits.width),
      shape_(shape),
      weights_(backend, file, shape, weight_budget(shape, budget)),
      memory_(backend.allocate(bytes_of<TowerBuffers>(shape))),
      arena_(memory_.get()),
      buffers_(shape, arena_) {}

TowerBytes Tower::bytes(const TowerShape& shape, std::size_t budget) {
  return {TowerWeights::bytes(shape, weight_budget(shape, budget)), bytes_of<TowerBuffers>(shape)};
}

const float* Tower::encode(const Picture& picture) {
  check_picture(picture, shape_.max_cells);
  const Runs runs = cut_into_runs(picture);
  embed(picture, runs);
  for (int block = 0; block < shape_.config.depth; ++block) run_block(weights_.fetch_block(block), runs);
  return merge(runs);
}

void Tower::warm_up() {
  const int height = kCellPixels * std::min(shape_.max_cells, shape_.run_patches / kCellPatches);
  encode({.width = kCellPixels,
          .height = height,
          .rgb = std::vector<std::uint8_t>(std::size_t{3} * kCellPixels * height)});
}

Tower::Runs Tower::cut_into_runs(const Picture& picture) const {
  const int patches = picture.cells() * kCellPatches;
  const int length = round_up(ceil_div(patches, ceil_div(patches, shape_.run_patches)), kernels::kSpanPatches);
  Runs runs;
  for (int first = 0; first < patches; first += length) {
    runs.push_back(
        {picture.height / kPatchPixels, picture.width / kPatchPixels, first, std::min(length, patches - first)});
  }
  return runs;
}

void Tower::embed(const Picture& picture, const Runs& runs) {
  const EndWeights ends = weights_.ends();
  const auto side = static_cast<int>(std::lround(std::sqrt(shape_.config.positions)));
  const HalfRows patches{buffers_.inner, kPatchValues};
  backend_.upload(buffers_.stage, picture.rgb.data(), picture.rgb.size());
  for (const PatchRun& run : runs) {
    ops_->cut_patches({reinterpret_cast<const std::uint8_t*>(buffers_.stage), picture.frames, run, patches});
    ops_->multiply({ends.patch.matrix, ends.patch.outputs, kPatchValues, patches, run.count, residual_of(run)});
    ops_->add_bias({residual_of(run), ends.patch.bias, shape_.config.width, run.count});
    ops_->add_positions({ends.positions, side, shape_.config.width, run, residual_of(run)});
  }
}

void Tower::run_block(const BlockWeights& block, const Runs& runs) {
  const kernels::PatchMemory memory{reinterpret_cast<Half*>(buffers_.stage), shape_.heads, shape_.head_dim};
  for (const PatchRun& run : runs) {
    ops_->store_patches({multiply(block.key_value, normalize(run, block.norm), run.count), run, memory});
  }
  const HalfRows attended{buffers_.inner, block.query.outputs};
  for (const PatchRun& run : runs) {
    // Normalizing again costs less than keeping the queries of the whole picture.
    ops_->attend({multiply(block.query, normalize(run, block.norm), run.count), run, memory, attended});
    sum_ranks(multiply(block.output, attended, run.count), run.count, residual_of(run), true);
    const HalfRows x = normalize(run, block.mlp.norm);
    sum_ranks(run_mlp(block.mlp, GeluForm::kTanh, x, run.count), run.count, residual_of(run), true);
  }
}

const float* Tower::merge(const Runs& runs) {
  const MlpWeights merger = weights_.ends().merger;
  auto* embeddings = reinterpret_cast<float*>(buffers_.stage);
  for (const PatchRun& run : runs) {
    const int cells = run.count / kCellPatches;
    const HalfRows joined{normalize(run, merger.norm).data, merger.up.columns};
    float* out = embeddings + std::ptrdiff_t{run.first / kCellPatches} * merger.down.outputs;
    sum_ranks(run_mlp(merger, GeluForm::kErf, joined, cells), cells, out, false);
  }
  return embeddings;
}

float* Tower::residual_of(const PatchRun& run) const {
  return buffers_.residual + std::ptrdiff_t{run.first} * shape_.config.width;
}

HalfRows Tower::normalize(const PatchRun& run, const LayerNormWeights& norm) {
  const HalfRows out{buffers_.normed, shape_.config.width};
  ops_->layer_norm(
      {residual_of(run), norm.weight, norm.bias, shape_.config.width, shape_.config.epsilon, run.count, out});
  return out;
}

BiasedRows Tower::multiply(const DenseWeights& weights, HalfRows x, int rows) {
  ops_->multiply({weights.matrix, weights.outputs, weights.columns, x, rows, buffers_.product});
  return {buffers_.product, weights.bias, weights.outputs};
}

BiasedRows Tower::run_mlp(const MlpWeights& mlp, GeluForm form, HalfRows x, int rows) {
  const HalfRows inner{buffers_.inner, mlp.up.outputs};
  ops_->gelu({multiply(mlp.up, x, rows), form, rows, inner});
  return multiply(mlp.down, inner, rows);
}

/// Uses the text model's all-reduce, whose RMS norm goes unread. The bias counts once, not once for each rank.
void Tower::sum_ranks(const BiasedRows& update, int rows, float* sums, bool accumulate) {
  const int width = update.width;
  const auto most_rows = static_cast<int>(exchange_values_ / width);
  for (int first = 0; first < rows; first += most_rows) {
    const std::ptrdiff_t offset = std::ptrdiff_t{first} * width;
    collective_.add_norm({.update = {update.data + offset, width},
                          .residual = sums + offset,
                          .accumulate = accumulate,
                          .norm = {buffers_.zeros, width, shape_.config.epsilon},
                          .rows = std::min(most_rows, rows - first),
                          .out = {buffers_.normed, width}});
  }
  ops_->add_bias({sums, update.bias, width, rows});
}

}  // namespace tandem::worker
