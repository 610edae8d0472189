#include "coordinator/cli/commands/model_setup.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "common/error.hpp"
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

/// Reopens the model with the first of its source's MTP files that fits, and notes that file's path.
void add_mtp_file(hub::ModelSource& source, std::unique_ptr<ModelFile>& file, std::string& mtp_path) {
  for (const std::filesystem::path& path : source.mtp_files()) {
    try {
      file = open_model(source.path(), path);
      mtp_path = path;
      spdlog::info("Taking the MTP layer from {}; --mtp FILE names another", mtp_path);
      return;
    } catch (const Error& error) {
      spdlog::warn("Passing over an MTP file: {}", error.what());
    }
  }
  spdlog::info("The model has no MTP layer; a GGUF model can take one from an mtp-*.gguf file, with --mtp FILE");
}

}  // namespace

std::unique_ptr<ModelFile> fetch_model(ModelOptions& options) {
  auto& model = options.cluster.model;
  hub::ModelSource source(options.model, gpu_bytes_by_rank(options.cluster.placement, options.cluster.memory.rank_mib),
                          options.update_model);
  model.model_path = source.path();
  if (options.speculation.mode == "off" && !model.mtp_path.empty()) {
    spdlog::warn("--mtp has no effect with --spec off");
    model.mtp_path.clear();
  }
  std::unique_ptr<ModelFile> file = open_model(model.model_path, model.mtp_path);
  if (model.vision_cells > 0 && model.mmproj_path.empty() && file->config().vision.depth == 0) {
    model.mmproj_path = source.projector();
  }
  if (!file->config().has_mtp && options.speculation.mode != "off") add_mtp_file(source, file, model.mtp_path);
  if (const float stated = file->config().yarn_factor; stated != 1 && options.takes_files_yarn_factor) {
    spdlog::info("The model asks for YaRN with a factor of {}; --rope native runs it without", stated);
    model.yarn_factor = stated;
  }
  return file;
}

void describe_model(cluster::ClusterOptions& cluster, const ModelFile& file, const TextAssets& text,
                    const engine::Speculation& speculation) {
  cluster.model.vocab_size = static_cast<int>(text.tokens.size());
  cluster.model.drafter = speculation.drafter;
  cluster.model.draft_vocabulary = speculation.draft_vocabulary;
  cluster.model.speculative = speculation.any();
  cluster.model_name = file.name();
  if (cluster.model.mtp_as_stored && speculation.drafter != proto::DrafterKind::kMtp) {
    spdlog::warn("--mtp-as-stored has no effect: no MTP layer is in use");
  }
  if (const int bits = cluster.model.quantize_bits;
      bits != 0 &&
      std::ranges::none_of(count_types(file, bits, cluster.model.loads_stored_mtp()), &TypeUse::is_requantized)) {
    spdlog::warn("--quantize has no effect: the model's matrices are quantized already");
  }
  if (cluster.placement.on_cpu()) {
    if (!cluster.cuda_graphs) spdlog::warn("--no-cuda-graph is for GPUs, and has no effect on the CPU");
  } else if (cluster.kernels == "native") {
    spdlog::info("--kernels native is the same as auto, which takes each card's own instruction");
  }
  cluster.model_max_context = yarn_positions(file.config().max_positions, cluster.model.yarn_factor);
}

}  // namespace tandem::cli
