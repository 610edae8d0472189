#include "coordinator/engine/schedule/pacer.hpp"

#include <algorithm>

namespace tandem::engine {
namespace {

/// Of the time while prompts are being read, running streams get this share.
constexpr double kDecodeShare = 0.25;
/// How long a chunk should run between pauses. It runs at least one layer.
constexpr double kRunMs = 60;
constexpr int kLayersAtFirst = 2;
constexpr int kMostLayers = 1024;

/// Of one layer, in rows at the start of a sequence. A pass over the weights costs as much as some rows.
double work_of(const proto::Prefill& chunk) {
  constexpr double kRowsOfAPass = 64;
  constexpr double kDepthThatDoublesCost = 65536;
  return kRowsOfAPass + static_cast<double>(chunk.tokens.size()) * (1 + chunk.position / kDepthThatDoublesCost);
}

}  // namespace

int Pacer::layers_for(const proto::Prefill& chunk) const {
  if (ms_per_work_ == 0) return kLayersAtFirst;
  return static_cast<int>(std::clamp<double>(kRunMs / (ms_per_work_ * work_of(chunk)), 1, kMostLayers));
}

void Pacer::record_prefill(const proto::Prefill& chunk, bool paused, double milliseconds) {
  owed_ms_ += milliseconds * kDecodeShare / (1 - kDecodeShare);
  if (paused && chunk.pictures.empty()) ms_per_work_ = milliseconds / (chunk.most_layers * work_of(chunk));
}

}  // namespace tandem::engine
