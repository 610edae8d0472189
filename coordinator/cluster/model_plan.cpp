#include "coordinator/cluster/model_plan.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "common/error.hpp"
#include "common/model/quantized_model.hpp"
#include "coordinator/cluster/form_gains.hpp"
#include "coordinator/cluster/launch_tuning.hpp"
#include "coordinator/cluster/worker_group.hpp"

namespace tandem::cluster {
namespace {

using Footprints = std::vector<proto::Footprint>;

/// What a rank on an imagined card is taken to hold before it loads anything: its CUDA context, a cuBLAS handle and the
/// backend's own buffers. It is the one guess in such a plan. This is an H100's, and other cards differ.
constexpr std::uint64_t kContextBytes = 634 * plan::kMib;

/// 0 if there is no plan.
int context_with(const ClusterOptions& options, const plan::MemoryOptions& memory, const Footprints& footprints) {
  try {
    return plan::plan_memory(memory, options.model_max_context, options.placement, footprints).max_context;
  } catch (const Error&) {
    return 0;
  }
}

Footprints with_4bit_kv(Footprints footprints) {
  for (proto::Footprint& cost : footprints) {
    if (cost.per_4bit_page == 0) continue;
    cost.state_pages = static_cast<int>(cost.state_pages * cost.per_page / cost.per_4bit_page);
    cost.per_page = cost.per_4bit_page;
  }
  return footprints;
}

/// The flags that would give more than `context` tokens. They change results or speed, so the plan only proposes them.
std::vector<std::string> propose(const ClusterOptions& options, const plan::MemoryOptions& memory,
                                 const Footprints& footprints, int context) {
  std::vector<std::string> proposals;
  if (context == memory.max_context.value_or(options.model_max_context)) return proposals;
  const auto consider = [&](std::string flags, const plan::MemoryOptions& changed, const Footprints& costs) {
    const int tokens = context_with(options, changed, costs);
    if (!memory.max_context) flags += fmt::format(" --max-context {}", tokens);
    if (tokens > context) proposals.push_back(std::move(flags));
  };
  if (memory.arrangement.low_bit == plan::LowBit::kExpanded) {
    plan::MemoryOptions compact = memory;
    compact.arrangement.low_bit = plan::LowBit::kCompact;
    consider("--low-bit compact", compact, footprints);
  }
  if (options.model.kv_type != KvType::kRk4V4) consider("--kv-dtype rk4v4", memory, with_4bit_kv(footprints));
  if (!memory.kvmem && memory.prefix_reuse && !memory.kv_capacity && !options.placement.on_cpu()) {
    plan::MemoryOptions windowed = memory;
    windowed.kvmem = true;
    consider("--kvmem", windowed, footprints);
  }
  return proposals;
}

std::vector<std::string> propose_quantizing(const ClusterOptions& options, WorkerGroup& workers,
                                            std::uint64_t weights_now) {
  std::vector<std::string> proposals;
  proto::Measure model = options.model;
  for (const int bits : kQuantizeBits) {
    model.quantize_bits = bits;
    const Footprints lighter = measure_model(options.placement, workers, model);
    const int tokens = lighter[0].weights < weights_now ? context_with(options, options.memory, lighter) : 0;
    if (tokens > 0) proposals.push_back(fmt::format("--quantize {} ({} tokens of context)", bits, tokens));
    if (tokens == options.memory.max_context.value_or(options.model_max_context)) break;
  }
  return proposals;
}

}  // namespace

plan::MemoryPlan plan_model(const ClusterOptions& options, WorkerGroup& workers, const Footprints& footprints) {
  const auto find_gains = [&] {
    if (options.placement.imagined) return plan::assume_gains(footprints[0]);
    const StartCache cache(StartCache::default_folder(), launch_key(options, options.kernels), kFormGains);
    return find_form_gains(footprints[0], cache, [&] { return workers.ask<proto::FormTimes>(proto::TimeForms{}); });
  };
  try {
    plan::MemoryPlan plan =
        plan::plan_memory(options.memory, options.model_max_context, options.placement, footprints, find_gains);
    plan::MemoryOptions same_shape = options.memory;  // Or what a flag saves would go to these two.
    same_shape.slots = plan.slots;
    same_shape.prefill_chunk = plan.prefill_chunk;
    if (const auto longer = propose(options, same_shape, footprints, plan.max_context); !longer.empty()) {
      plan.notes.push_back(fmt::format("for a longer context, give {}", fmt::join(longer, " or ")));
    }
    return plan;
  } catch (const plan::Shortage& shortage) {
    std::vector<std::string> flags = propose_quantizing(options, workers, footprints[0].weights);
    std::ranges::copy(propose(options, options.memory, footprints, 0), std::back_inserter(flags));
    if (flags.empty()) throw;
    throw plan::Shortage(fmt::format("{}. It fits with {}", shortage.what(), fmt::join(flags, " or ")));
  }
}

Footprints measure_model(const plan::Placement& placement, WorkerGroup& workers, const proto::Measure& model) {
  Footprints footprints = workers.ask<proto::Footprint>(model);
  for (int rank = 0; placement.imagined && rank < placement.ranks; ++rank) {
    footprints[rank].device_name = placement.devices[rank].name;
    footprints[rank].free = placement.devices[rank].free_bytes;
    footprints[rank].used = kContextBytes;
  }
  return footprints;
}

plan::Placement imagine_cards(const std::vector<int>& gibibytes) {
  plan::Placement placement;
  placement.imagined = true;
  for (const int size : gibibytes) {
    const std::uint64_t bytes = 1024 * plan::kMib * size;
    placement.devices.push_back({.index = placement.ranks++,
                                 .name = fmt::format("a card of {} GiB", size),
                                 .total_bytes = bytes,
                                 .free_bytes = bytes - kContextBytes});
  }
  return placement;
}

}  // namespace tandem::cluster
