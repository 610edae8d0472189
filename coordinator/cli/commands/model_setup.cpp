#include "coordinator/cli/commands/model_setup.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "common/model/inventory.hpp"
#include "common/yarn.hpp"
#include "coordinator/cli/commands/drafter_choice.hpp"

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
  auto& model = options.cluster.model;
  if (model.synthetic_layers > 0) return open_with_drafter(nullptr, options);
  // Beside a local model, --update-model may be meant for a drafter from the hub.
  std::error_code ignored;
  const std::string& drafter = options.drafter_files.draft_model;
  const bool updates_drafter_alone =
      !drafter.empty() && !std::filesystem::exists(drafter, ignored) && std::filesystem::exists(options.model, ignored);
  hub::ModelSource source(options.model, gpu_bytes_by_rank(options.cluster.placement, options.cluster.memory.rank_mib),
                          options.update_model && !updates_drafter_alone);
  model.model_path = source.path();
  std::unique_ptr<ModelFile> file = open_with_drafter(&source, options);
  if (model.vision_cells > 0 && model.mmproj_path.empty() && file->config().vision.depth == 0) {
    model.mmproj_path = source.projector();
  }
  if (const float stated = file->config().yarn_factor; stated != 1 && options.takes_files_yarn_factor) {
    spdlog::info("The model asks for YaRN with a factor of {}; --rope native runs it without", stated);
    model.yarn_factor = stated;
  }
  return file;
}

engine::Speculation describe_model(ModelOptions& options, const ModelFile& file, const TextAssets& text) {
  cluster::ClusterOptions& cluster = options.cluster;
  engine::Speculation speculation = engine::plan_speculation(options.speculation, cluster.model.drafter.kind, text);
  cluster.model.vocab_size = static_cast<int>(text.tokens.size());
  cluster.model.drafter.vocabulary = speculation.draft_vocabulary;
  cluster.model.speculative = speculation.any();
  cluster.model_name = file.name();
  if (const int bits = cluster.model.quantize_bits;
      bits != 0 && std::ranges::none_of(count_types(file, bits, cluster.model.drafter.is_stored_layer()),
                                        &TypeUse::is_requantized)) {
    spdlog::warn("--quantize has no effect: the model's matrices are quantized already");
  }
  if (cluster.placement.on_cpu()) {
    if (!cluster.cuda_graphs) spdlog::warn("--no-cuda-graph is for GPUs, and has no effect on the CPU");
  } else if (cluster.kernels == "native") {
    spdlog::info("--kernels native is the same as auto, which takes each card's own instruction");
  }
  cluster.model_max_context = yarn_positions(file.config().max_positions, cluster.model.yarn_factor);
  return speculation;
}

}  // namespace tandem::cli
