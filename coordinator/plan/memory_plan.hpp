// How the ranks' memory is divided among weights, scratch, sequence slots and KV pages.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/error.hpp"
#include "coordinator/plan/arrangement.hpp"
#include "coordinator/plan/placement.hpp"
#include "proto/messages.hpp"

namespace tandem::plan {

inline constexpr std::uint64_t kMib = 1 << 20;

/// What is unset is chosen to fit.
struct MemoryOptions {
  std::optional<int> max_context;        ///< --max-context
  std::optional<int> kv_capacity;        ///< --kv-capacity, in tokens.
  std::optional<int> slots;              ///< --max-concurrency
  std::optional<int> prefill_chunk;      ///< --prefill-chunk
  std::optional<int> rank_mib;           ///< --device-memory-mib. Unset leaves a rank all that is free.
  bool prefix_reuse = false;             ///< False with --no-prefix-reuse.
  std::optional<int> host_mib{};         ///< --host-kv-mib
  int disk_mib = 0;                      ///< --cache-dir-mib, or 0 without --cache-dir.
  bool kvmem = false;                    ///< --kvmem
  std::optional<int> retrieve_tokens{};  ///< --kvmem-retrieve
  std::optional<int> graph_mib{};        ///< --graph-memory-mib, or 0 under --no-cuda-graph.
  ArrangementOptions arrangement{};
};

/// Bytes.
struct RankMemory {
  std::string device_name;
  std::uint64_t free = 0;  ///< Before loading; ranks on one device share it.
  std::uint64_t weights = 0;
  std::uint64_t scratch = 0;  ///< Fixed buffers and those of a prefill chunk.
  std::uint64_t slots = 0;
  std::uint64_t kv = 0;
  std::uint64_t used = 0;           ///< Measured after loading, with the CUDA context.
  std::uint64_t weight_growth = 0;  ///< As in proto::Footprint.
  std::string grown_types{};
};

/// What a sequence that outgrows the pool gets under --kvmem. Without that flag all is 0.
struct WindowPlan {
  int pages = 0;            ///< On the GPU. It is more than half of the pool, so there is one window at a time.
  int recent_pages = 0;     ///< The fewest of them that hold the sequence's end.
  int retrieved_pages = 0;  ///< The most that retrieval fills.
  int chunk = 0;            ///< In tokens; it leaves most of the recent pages to what came before it.
  int host_pages = 0;       ///< Of the cache's host tier, the most that one window needs.
};

struct MemoryPlan {
  int max_context = 0;  ///< Prompt and reply together. Without a window, one such sequence fits in the pages.
  int pages = 0;        ///< The KV capacity is pages * kPageTokens.
  int slots = 0;
  int prefill_chunk = 0;
  std::vector<RankMemory> ranks;

  int state_pages = 0;  ///< What a checkpoint's state takes. The workers have that many beyond `pages`.
  bool prefix_reuse = false;
  int host_pages = 0;  ///< The prefix cache's host tier.
  int swap_pages = 0;  ///< More host memory, for swapped sequences alone. They may use the host tier as well.
  int disk_pages = 0;
  std::uint64_t page_bytes = 0;  ///< Over all ranks.

  WindowPlan window{};
  std::uint64_t graph_bytes = 0;  ///< For each GPU rank's CUDA graphs.

  proto::Arrangement arrangement{};
  std::vector<std::string> notes{};  ///< For the log: what the arrangement does, and why.
};

/// The model and the sizes that were asked for do not fit the ranks' memory.
class Shortage : public Error {
 public:
  using Error::Error;
};

/// Throws Error, naming a flag value that would fit, if the options do not. `measured` is by rank. Without
/// `find_gains`, every low-bit type is taken to be faster expanded.
MemoryPlan plan_memory(const MemoryOptions& options, int model_max_context, const Placement& placement,
                       const std::vector<proto::Footprint>& measured, const FindGains& find_gains = {});

/// Lines for the log.
std::vector<std::string> describe(const MemoryPlan& plan);
std::string describe_use(const MemoryPlan& plan);

}  // namespace tandem::plan
