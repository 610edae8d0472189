#include "coordinator/cluster/model_plan.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/error.hpp"
#include "common/formats/open.hpp"
#include "common/half.hpp"
#include "common/model/inventory.hpp"
#include "common/model/quantized_model.hpp"
#include "coordinator/cluster/worker_group.hpp"

namespace tandem::cluster {
namespace {

// What only a GPU rank needs, as estimates.
constexpr std::uint64_t kContextBytes = 544 * plan::kMib;
constexpr std::uint64_t kRuntimeBytes = 64 * plan::kMib;  ///< Mailboxes, and the scratch of attention in a round.

/// Without those that are rounded to 4 bits for drafting, whose size depends neither on `bits` nor on the device.
std::uint64_t matrix_bytes_per_rank(const ClusterOptions& options, const ModelFile& file, int bits, bool on_cpu) {
  return loaded_bytes(count_types(file, bits, options.model.drafter.is_stored_layer()), on_cpu) /
         options.placement.ranks;
}

std::optional<plan::MemoryPlan> try_plan(const ClusterOptions& options,
                                         const std::vector<proto::Footprint>& footprints) {
  try {
    return plan::plan_memory(options.memory, options.model_max_context, options.placement, footprints);
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// Empty if no number of bits helps.
std::string advise_quantizing(const ClusterOptions& options, const std::vector<proto::Footprint>& footprints) {
  std::error_code ignored;
  if (!std::filesystem::exists(options.model.model_path, ignored)) return {};
  const std::unique_ptr<ModelFile> file = open_model(options.model.model_path, options.model.drafter.layer_path());
  const bool on_cpu = options.placement.on_cpu();
  const std::uint64_t now = matrix_bytes_per_rank(options, *file, options.model.quantize_bits, on_cpu);
  std::string advice;
  for (const int bits : kQuantizeBits) {
    const std::uint64_t saved = now - std::min(now, matrix_bytes_per_rank(options, *file, bits, on_cpu));
    std::vector<proto::Footprint> lighter = footprints;
    for (proto::Footprint& cost : lighter) cost.weights -= std::min(cost.weights, saved);
    const std::optional<plan::MemoryPlan> plan = try_plan(options, lighter);
    if (!plan) continue;
    advice += fmt::format("{} --quantize {} ({} tokens of context)", advice.empty() ? ". It fits with" : " or", bits,
                          plan->max_context);
    if (plan->max_context == options.memory.max_context.value_or(options.model_max_context)) break;
  }
  return advice;
}

}  // namespace

plan::MemoryPlan plan_model(const ClusterOptions& options, const std::vector<proto::Footprint>& footprints) {
  try {
    return plan::plan_memory(options.memory, options.model_max_context, options.placement, footprints);
  } catch (const Error& shortage) {
    throw Error(shortage.what() + advise_quantizing(options, footprints));
  }
}

std::vector<proto::Footprint> measure_cluster(const ClusterOptions& options) {
  const Event never;
  WorkerGroup workers(options, never);
  workers.connect();
  return workers.ask<proto::Footprint>(options.model);
}

plan::Placement imagine_cards(const std::vector<int>& gibibytes) {
  plan::Placement placement;
  for (const int size : gibibytes) {
    const std::uint64_t bytes = 1024 * plan::kMib * size;
    placement.devices.push_back({.index = placement.ranks++,
                                 .name = fmt::format("a card of {} GiB", size),
                                 .total_bytes = bytes,
                                 .free_bytes = bytes - kContextBytes});
  }
  return placement;
}

std::vector<proto::Footprint> estimate_gpu_footprints(const ClusterOptions& options, const ModelFile& file,
                                                      std::vector<proto::Footprint> on_cpu) {
  const ModelConfig& config = file.config();
  const int ranks = options.placement.ranks;
  const int bits = options.model.quantize_bits;
  const std::uint64_t cpu_matrices = matrix_bytes_per_rank(options, file, bits, true);
  const std::uint64_t gpu_matrices = matrix_bytes_per_rank(options, file, bits, false);
  const Growth growth = find_growth(count_types(file, bits, options.model.drafter.is_stored_layer()), false);
  // A prefill expands one matrix at a time to FP16, and has two inboxes for each peer's rows.
  const int widest = std::max(2 * config.mlp_size, 2 * (config.gdn_key_heads + config.gdn_value_heads) * kGdnHeadDim);
  const std::uint64_t expanded = sizeof(Half) * widest * config.hidden_size / ranks;
  const std::uint64_t inbox_row = sizeof(Half) * 2 * (ranks - 1) * config.hidden_size;
  for (int rank = 0; rank < ranks; ++rank) {
    proto::Footprint& cost = on_cpu[rank];
    cost.device_name = options.placement.devices[rank].name;
    cost.free = options.placement.devices[rank].free_bytes;
    cost.used = kContextBytes;
    cost.weights = cost.weights - std::min(cost.weights, cpu_matrices) + gpu_matrices;
    cost.weight_growth = growth.bytes / ranks;
    cost.grown_types = growth.types;
    cost.fixed += expanded + kRuntimeBytes;
    cost.per_chunk_token += inbox_row;
  }
  return on_cpu;
}

}  // namespace tandem::cluster
