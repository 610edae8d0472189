#include "coordinator/plan/memory_plan.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <map>

#include "common/driver.hpp"
#include "common/error.hpp"
#include "common/limits.hpp"
#include "common/yarn.hpp"

namespace tandem::plan {
namespace {

constexpr int kGpuChunk = 4096;
constexpr int kCpuChunk = 512;
/// Prefill slows sharply below this, so slots are given up first.
constexpr int kEfficientChunk = 512;
constexpr int kSmallestChunk = 128;
/// A default chunk size and slot count shrink to leave room for this many tokens, but not for more.
constexpr int kUsefulContext = 32768;
/// Left free for each GPU rank, since the driver rounds allocations up, and loads kernels and cuBLAS on first use.
constexpr std::uint64_t kGpuMarginBytes = 160 * kMib;
constexpr int kGraphMib = 96;
constexpr int kLargeGraphMib = 384;            ///< About ten rounds' graphs, on a driver that has large ones.
constexpr std::uint64_t kMostPages = 1 << 22;  ///< In a lower tier.

std::uint64_t graph_bytes(const MemoryOptions& options, const Placement& placement) {
  if (placement.on_cpu()) return 0;
  return kMib * options.graph_mib.value_or(has_large_graphs(placement.driver) ? kLargeGraphMib : kGraphMib);
}

/// The two sizes that compete with KV pages.
struct Shape {
  int chunk = 0;
  int slots = 0;
};

/// `start`, then ever leaner shapes, as far as each size may shrink.
std::vector<Shape> shapes_from(Shape start, bool shrink_chunk, bool shrink_slots) {
  std::vector<Shape> shapes{start};
  const auto halve_chunk_to = [&](int least) {
    while (shrink_chunk && shapes.back().chunk > least) {
      shapes.push_back({std::max(least, round_up(shapes.back().chunk / 2, kPageTokens)), shapes.back().slots});
    }
  };
  halve_chunk_to(kEfficientChunk);
  while (shrink_slots && shapes.back().slots > 1) shapes.push_back({shapes.back().chunk, shapes.back().slots - 1});
  halve_chunk_to(kSmallestChunk);
  return shapes;
}

/// The memory of each card, or of the host, against the summed costs of the ranks that share it. A rank's cap is one
/// more such pool, which it has to itself.
class Budget {
 public:
  Budget(const Placement& placement, const std::vector<proto::Footprint>& footprints, const MemoryOptions& options) {
    const std::optional<int> rank_mib = options.rank_mib;
    for (int rank = 0; rank < placement.ranks; ++rank) {
      proto::Footprint cost = footprints[rank];
      if (!placement.on_cpu()) cost.fixed += kGpuMarginBytes + graph_bytes(options, placement);
      add_to_pool(placement.on_cpu() ? 0 : placement.devices[rank].index, cost);
      if (!rank_mib) continue;
      cost.device_name += fmt::format(" under --device-memory-mib {}", *rank_mib);
      cost.free = *rank_mib * kMib;
      cost.fixed += cost.used;
      add_to_pool(-1 - rank, cost);
    }
  }

  [[nodiscard]] int pages_beside(Shape shape) const {
    std::uint64_t pages = std::numeric_limits<int>::max() / kPageTokens;
    for (const auto& [index, pool] : pools_) {
      const std::uint64_t left = pool.free - std::min(pool.free, need(pool, shape, 0));
      pages = std::min(pages, left / std::max<std::uint64_t>(pool.per_page, 1));
    }
    return static_cast<int>(pages);
  }

  [[nodiscard]] std::optional<Shape> first_fit(const std::vector<Shape>& shapes, int pages) const {
    const auto fit = std::ranges::find_if(shapes, [&](Shape shape) { return pages_beside(shape) >= pages; });
    return fit == shapes.end() ? std::nullopt : std::optional(*fit);
  }

  [[nodiscard]] std::string describe_shortage(Shape shape, int pages) const {
    const auto excess = [&](const auto& entry) {
      return static_cast<double>(need(entry.second, shape, pages)) - static_cast<double>(entry.second.free);
    };
    const proto::Footprint& pool = std::ranges::max_element(pools_, {}, excess)->second;
    return fmt::format("not enough memory on {}: {} is needed, of which {} for weights, and {} is free",
                       pool.device_name, format_bytes(need(pool, shape, pages)), format_bytes(pool.weights),
                       format_bytes(pool.free));
  }

 private:
  void add_to_pool(int key, const proto::Footprint& cost) {
    const auto [entry, is_first] = pools_.try_emplace(key);
    proto::Footprint& pool = entry->second;
    pool.device_name = cost.device_name;
    pool.free = is_first ? cost.free : std::min(pool.free, cost.free);
    pool.weights += cost.weights;
    pool.fixed += cost.fixed;
    pool.per_chunk_token += cost.per_chunk_token;
    pool.per_slot += cost.per_slot;
    pool.per_page += cost.per_page;
  }

  static std::uint64_t need(const proto::Footprint& pool, Shape shape, int pages) {
    return pool.weights + pool.fixed + pool.per_chunk_token * shape.chunk + pool.per_slot * shape.slots +
           pool.per_page * pages;
  }

  std::map<int, proto::Footprint> pools_;  ///< By the card's index; the caps have negative keys.
};

/// What to change, given that `pages` do not fit beside `leanest`.
std::string advise(const MemoryOptions& options, const Budget& budget, Shape leanest, int pages) {
  // Shorten the context if that is enough. Otherwise shrink the other sizes, for the whole context if possible.
  std::optional<Shape> shape = budget.first_fit({leanest}, 1);
  const std::vector<Shape> shapes = shapes_from(leanest, true, true);
  if (!shape) shape = budget.first_fit(shapes, pages);
  if (!shape) shape = budget.first_fit({shapes.back()}, 1);
  if (!shape) return "free some memory, spread the model over more GPUs with --tp, or choose a smaller file";

  const int tokens = budget.pages_beside(*shape) * kPageTokens;
  std::vector<std::string> flags;
  if (!options.kvmem && options.max_context > tokens) flags.push_back(fmt::format("--max-context {}", tokens));
  if (options.kv_capacity > tokens) flags.push_back(fmt::format("--kv-capacity {}", tokens));
  if (options.prefill_chunk > shape->chunk) flags.push_back(fmt::format("--prefill-chunk {}", shape->chunk));
  if (options.slots > shape->slots) flags.push_back(fmt::format("--max-concurrency {}", shape->slots));
  return fmt::format("{} would fit", fmt::join(flags, " "));
}

/// What the plan aims for.
struct Wishes {
  Wishes(const MemoryOptions& options, int model_max_context, bool on_cpu)
      : longest(options.max_context.value_or(
            options.kvmem ? model_max_context
                          : std::min(model_max_context, options.kv_capacity.value_or(model_max_context)))),
        demanded(options.kv_capacity || options.kvmem ? options.kv_capacity : options.max_context) {
    const int default_chunk = std::min(on_cpu ? kCpuChunk : kGpuChunk, round_up(longest, kPageTokens));
    shape = {options.prefill_chunk.value_or(default_chunk), options.slots.value_or(kMaxSlots)};
  }

  [[nodiscard]] int whole_pages() const { return pages_for(demanded.value_or(longest)); }
  /// For fewer than these, the shape shrinks.
  [[nodiscard]] int useful_pages() const { return pages_for(demanded.value_or(std::min(longest, kUsefulContext))); }

  int longest;                  ///< Context.
  std::optional<int> demanded;  ///< The tokens that flags ask the GPU to hold.
  Shape shape;
};

Shape choose_shape(const MemoryOptions& options, const Wishes& wishes, const Budget& budget) {
  const std::vector<Shape> shapes = shapes_from(wishes.shape, !options.prefill_chunk, !options.slots);
  const int fewest_pages = pages_for(wishes.demanded.value_or(1));
  for (int pages = wishes.useful_pages(); pages >= fewest_pages; pages /= 2) {
    if (const std::optional<Shape> shape = budget.first_fit(shapes, pages)) return *shape;
  }
  throw Shortage(budget.describe_shortage(shapes.back(), fewest_pages) + "; " +
                 advise(options, budget, shapes.back(), fewest_pages));
}

void check_limits(const MemoryOptions& options, int model_max_context) {
  if (options.max_context > model_max_context) {
    const bool can_stretch = *options.max_context <= kMaxYarnPositions;
    throw Error(fmt::format("the model has only {0} positions; give --max-context {0} or less{1}", model_max_context,
                            can_stretch ? ", or stretch them with --rope yarn --yarn-factor" : ""));
  }
  if (options.prefill_chunk > model_max_context) {
    throw Error(fmt::format("the model has only {0} positions; give --prefill-chunk {0} or less", model_max_context));
  }
  if (options.kv_capacity && options.max_context > options.kv_capacity && !options.kvmem) {
    throw Error(
        fmt::format("the KV capacity must hold one whole context; give --kv-capacity {} or --max-context {}, or allow "
                    "a window with "
                    "--kvmem",
                    *options.max_context, *options.kv_capacity));
  }
}

void plan_prefix_cache(const MemoryOptions& options, const std::vector<proto::Footprint>& footprints,
                       MemoryPlan& plan) {
  constexpr int kDefaultHostShare = 4;  // The default takes one part in this many of the free host memory.
  plan.state_pages = footprints[0].state_pages;
  for (const proto::Footprint& cost : footprints) plan.page_bytes += cost.per_page;
  plan.prefix_reuse = options.prefix_reuse;
  if (!plan.prefix_reuse) return;
  const auto bytes_of = [](int mib) { return static_cast<std::uint64_t>(mib) << 20; };
  const auto pages_in = [&](std::uint64_t bytes) {
    return static_cast<int>(std::min(bytes / plan.page_bytes, kMostPages));
  };
  const std::uint64_t host_free = footprints[0].host_free;
  if (bytes_of(options.host_mib.value_or(0)) > host_free) {
    throw Error(fmt::format("only {} of host memory is free; give --host-kv-mib {} or less", format_bytes(host_free),
                            host_free >> 20));
  }
  plan.host_pages = pages_in(options.host_mib ? bytes_of(*options.host_mib) : host_free / kDefaultHostShare);
  plan.disk_pages = pages_in(bytes_of(options.disk_mib));
}

WindowPlan shape_window(const MemoryOptions& options, const MemoryPlan& plan) {
  constexpr int kSmallestPool = 16;
  constexpr int kShareForOthers = 8;  // One page in this many is left to the short requests beside a long one.
  constexpr int kChunksInWindow = 8;
  constexpr int kRetrievedShare = 3;
  if (plan.pages < kSmallestPool) {
    throw Error(fmt::format("--kvmem needs a --kv-capacity of at least {}", kSmallestPool * kPageTokens));
  }
  WindowPlan window{.pages = plan.pages - plan.pages / kShareForOthers};
  window.chunk = std::min(plan.prefill_chunk, window.pages / kChunksInWindow * kPageTokens);
  window.recent_pages = 2 * pages_for(window.chunk) + 2;
  window.retrieved_pages =
      options.retrieve_tokens ? pages_for(*options.retrieve_tokens) : window.pages / kRetrievedShare;
  if (const int most = window.pages - window.recent_pages - 1; window.retrieved_pages > most) {
    throw Error(
        fmt::format("the window has only {} tokens; give --kvmem-retrieve {} or less, or a larger --kv-capacity",
                    window.pages * kPageTokens, most * kPageTokens));
  }
  return window;
}

/// The host tier grows to hold the longest context, unless --host-kv-mib fixes its size.
void plan_window(const MemoryOptions& options, int longest, std::uint64_t host_free, MemoryPlan& plan) {
  constexpr int kLeastStates = 2;
  plan.window = shape_window(options, plan);
  const int state_pages = kLeastStates * plan.state_pages;
  // Host memory is touched only as it is used, so a context that is asked for may count on most of what is free.
  const std::uint64_t spare_bytes = options.max_context ? host_free - host_free / 8 : host_free / 2;
  const int most_pages = options.host_mib
                             ? plan.host_pages
                             : static_cast<int>(std::min<std::uint64_t>(spare_bytes / plan.page_bytes, kMostPages));
  const int tokens = std::max(plan.pages, std::min(most_pages - state_pages, pages_for(longest))) * kPageTokens;
  if (options.max_context ? tokens < longest : tokens == plan.pages * kPageTokens) {
    throw Error(fmt::format("--kvmem needs {} of host memory for {} tokens, and has {}; {}, or give --max-context {}",
                            format_bytes((pages_for(longest) + state_pages) * plan.page_bytes), longest,
                            format_bytes(most_pages * plan.page_bytes),
                            options.host_mib ? "raise --host-kv-mib" : "free some memory", tokens));
  }
  plan.max_context = std::min(longest, tokens);
  plan.window.host_pages = pages_for(plan.max_context) + state_pages;
  plan.host_pages = std::max(plan.host_pages, plan.window.host_pages);
}

/// Room to swap out all sequences but one at their longest, within three quarters of the host memory that is left.
void plan_swaps(std::uint64_t host_free, MemoryPlan& plan) {
  if (plan.slots * pages_for(plan.max_context) <= plan.pages) return;
  const std::uint64_t longest = std::min(plan.pages, pages_for(plan.max_context)) + plan.state_pages;
  const std::uint64_t left = host_free - std::min(host_free, plan.host_pages * plan.page_bytes);
  plan.swap_pages =
      static_cast<int>(std::min({(plan.slots - 1) * longest, left / 4 * 3 / plan.page_bytes, kMostPages}));
}

}  // namespace

MemoryPlan plan_memory(const MemoryOptions& options, int model_max_context, const Placement& placement,
                       const std::vector<proto::Footprint>& measured, const FindGains& find_gains) {
  check_limits(options, model_max_context);
  const Wishes wishes(options, model_max_context, placement.on_cpu());
  const auto holds = [&](int pages) -> Fits {
    return
        [&, pages](const auto& costs) { return Budget(placement, costs, options).pages_beside(wishes.shape) >= pages; };
  };
  Arranged arranged = arrange(options.arrangement, measured, holds(wishes.whole_pages()), holds(wishes.useful_pages()),
                              [&] { return find_gains ? find_gains() : assume_gains(measured.front()); });
  const std::vector<proto::Footprint> footprints = costs_under(arranged.choice, measured);
  const Budget budget(placement, footprints, options);
  const int longest = wishes.longest;
  const Shape shape = choose_shape(options, wishes, budget);

  int pages = std::min(budget.pages_beside(shape), shape.slots * pages_for(longest));
  if (placement.on_cpu()) {
    // The host's memory is shared with everything else that runs there.
    pages = std::min({pages, ceil_div(budget.pages_beside(shape), 2), pages_for(std::max(longest, kUsefulContext))});
  }
  if (options.max_context && !options.kvmem) pages = std::max(pages, pages_for(*options.max_context));
  if (options.kv_capacity) pages = pages_for(*options.kv_capacity);

  MemoryPlan plan{.max_context = std::min(longest, pages * kPageTokens),
                  .pages = pages,
                  .slots = shape.slots,
                  .prefill_chunk = shape.chunk,
                  .ranks = {}};
  plan.graph_bytes = graph_bytes(options, placement);
  plan.arrangement = std::move(arranged.choice);
  plan.notes = std::move(arranged.notes);
  for (const proto::Footprint& cost : footprints) {
    plan.ranks.push_back({.device_name = cost.device_name,
                          .free = cost.free,
                          .weights = cost.weights,
                          .scratch = cost.fixed + cost.per_chunk_token * shape.chunk,
                          .slots = cost.per_slot * shape.slots,
                          .kv = cost.per_page * pages,
                          .weight_growth = cost.weight_growth,
                          .grown_types = cost.grown_types});
  }
  plan_prefix_cache(options, footprints, plan);
  if (options.kvmem && plan.max_context < longest) plan_window(options, longest, footprints[0].host_free, plan);
  plan_swaps(footprints[0].host_free, plan);
  return plan;
}

std::vector<std::string> describe(const MemoryPlan& plan) {
  std::vector<std::string> lines{
      fmt::format("Memory plan: --max-context {} --kv-capacity {} --max-concurrency {} --prefill-chunk {}",
                  plan.max_context, plan.pages * kPageTokens, plan.slots, plan.prefill_chunk)};
  for (std::size_t rank = 0; rank < plan.ranks.size(); ++rank) {
    const RankMemory& memory = plan.ranks[rank];
    lines.push_back(fmt::format("  rank {} on {} ({} free): weights {}, KV {}, sequence state {}, scratch {}", rank,
                                memory.device_name, format_bytes(memory.free), format_bytes(memory.weights),
                                format_bytes(memory.kv), format_bytes(memory.slots), format_bytes(memory.scratch)));
  }
  if (const RankMemory& first = plan.ranks.front(); first.weight_growth > 0) {
    lines.push_back(fmt::format("  weights grow as they are loaded: {} take {} more on each rank than in the file",
                                first.grown_types, format_bytes(first.weight_growth)));
  }
  for (const std::string& note : plan.notes) lines.push_back("  " + note);
  if (plan.swap_pages > 0) {
    lines.push_back(
        fmt::format("  swapped requests: up to {} of host memory", format_bytes(plan.swap_pages * plan.page_bytes)));
  }
  if (plan.prefix_reuse) {
    lines.push_back(fmt::format("  prefix cache: the unused KV pages, {} of host memory and {} of disk",
                                format_bytes(plan.host_pages * plan.page_bytes),
                                format_bytes(plan.disk_pages * plan.page_bytes)));
  }
  if (const WindowPlan& window = plan.window; window.pages > 0) {
    lines.push_back(
        fmt::format("  --kvmem: beyond {} tokens, a window of {} with up to {} retrieved from {} of host memory",
                    plan.pages * kPageTokens, window.pages * kPageTokens, window.retrieved_pages * kPageTokens,
                    format_bytes(window.host_pages * plan.page_bytes)));
  }
  return lines;
}

std::string describe_use(const MemoryPlan& plan) {
  std::vector<std::string> ranks;
  ranks.reserve(plan.ranks.size());
  for (const RankMemory& memory : plan.ranks) {
    ranks.push_back(fmt::format("rank {} {} MiB", ranks.size(), ceil_div(memory.used, kMib)));
  }
  return fmt::format("Memory in use: {}", fmt::join(ranks, ", "));
}

}  // namespace tandem::plan
