#include "coordinator/cli/commands/model_setup.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "common/formats/open.hpp"
#include "common/model/inventory.hpp"
#include "common/yarn.hpp"
#include "coordinator/hub/resolve.hpp"

namespace tandem::cli {
namespace {

/// The free memory that each rank has to itself.
std::vector<std::uint64_t> gpu_bytes_by_rank(const cluster::Placement& placement, std::optional<int> rank_mib) {
  std::vector<std::uint64_t> bytes;
  bytes.reserve(placement.devices.size());
  for (const cluster::Device& device : placement.devices) {
    bytes.push_back(device.free_bytes / std::ranges::count(placement.devices, device.index, &cluster::Device::index));
    if (rank_mib) bytes.back() = std::min(bytes.back(), *rank_mib * cluster::kMib);
  }
  return bytes;
}

}  // namespace

std::unique_ptr<ModelFile> fetch_model(ModelOptions& options) {
  cluster::ClusterOptions& cluster = options.cluster;
  const bool with_projector = cluster.model.vision_cells > 0 && cluster.model.mmproj_path.empty();
  cluster.model.model_path =
      hub::resolve_model(options.model, gpu_bytes_by_rank(cluster.placement, cluster.memory.rank_mib), with_projector);
  return open_model(cluster.model.model_path, cluster.model.mtp_path);
}

void describe_model(cluster::ClusterOptions& cluster, const ModelFile& file, const TextAssets& text,
                    const engine::Speculation& speculation) {
  cluster.model.vocab_size = static_cast<int>(text.tokens.size());
  cluster.model.drafter = speculation.mtp() ? proto::DrafterKind::kMtp : proto::DrafterKind::kNone;
  cluster.model.draft_vocabulary = speculation.draft_vocabulary;
  cluster.model.speculative = speculation.any();
  cluster.model_name = file.name();
  if (const int bits = cluster.model.quantize_bits;
      bits != 0 && std::ranges::none_of(count_types(file, bits, speculation.mtp()), &TypeUse::is_requantized)) {
    spdlog::warn("--quantize has no effect: the model's matrices are quantized already");
  }
  cluster.model_max_context = yarn_positions(file.config().max_positions, cluster.model.yarn_factor);
}

}  // namespace tandem::cli
