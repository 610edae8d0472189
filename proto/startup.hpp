// Start-up: Hello; Measure and Footprint; perhaps TimeForms and FormTimes; any number of Check and Checked; Load, any
// number of Progress, and Ready.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/kv_type.hpp"
#include "proto/arrangement.hpp"
#include "proto/drafter.hpp"
#include "proto/pages.hpp"

namespace tandem::proto {

struct Hello {
  int rank = 0;
  std::string metrics_url;
};

/// How GPU ranks exchange sums.
enum class Route : std::uint8_t { kAuto, kMailbox, kNccl, kHost };
/// As --collective has them.
inline constexpr std::array<std::string_view, 4> kRouteNames{"auto", "mailbox", "nccl", "host"};

inline std::string_view name_of(Route route) { return kRouteNames.at(static_cast<int>(route)); }

/// Asks what a model would cost. Nothing is loaded yet.
struct Measure {
  std::string model_path;
  KvType kv_type = KvType::kInt8;
  Route route = Route::kAuto;
  int vocab_size = 0;  ///< Ids from here on are padding and are never sampled.
  DrafterSpec drafter{};
  /// Whether rounds may hold drafts of either kind; each slot then needs a longer replay log.
  bool speculative = false;
  int synthetic_layers = 0;   ///< If not 0, make_synthetic_model() stands in for the files.
  int quantize_bits = 0;      ///< If not 0, floating-point matrices are rounded to this many while they load.
  int vision_cells = 0;       ///< The most that one picture has. 0 leaves the vision tower unloaded.
  std::string mmproj_path{};  ///< A GGUF file with that tower. If empty, open_vision() looks for it.
  float yarn_factor = 1;      ///< 1 is the RoPE that the model was trained with.
  bool whole_tower = false;   ///< All of the vision tower stays on the GPU, whatever it takes.
};

/// One rank's memory in bytes. It needs weights + fixed + the three unit costs times their counts in Load. As measured,
/// they are those of the default Arrangement.
struct Footprint {
  std::string device_name;
  std::uint64_t free = 0;  ///< On the device, or the host for a CPU rank, with every rank's context created.
  std::uint64_t used = 0;  ///< By this rank already, such as for its CUDA context.
  std::uint64_t weights = 0;
  std::uint64_t fixed = 0;
  std::uint64_t per_chunk_token = 0;
  std::uint64_t per_slot = 0;
  std::uint64_t per_page = 0;
  int state_pages = 0;  ///< Pages that hold one checkpoint's state. `fixed` includes that many.
  std::uint64_t host_free = 0;
  std::uint64_t weight_growth = 0;   ///< Of `weights`, what repacking adds to the file's bytes.
  std::string grown_types{};         ///< Those that grow, such as "IQ2_S, Q3_K".
  std::vector<std::string> files{};  ///< The paths of all that the model is read from.
  std::uint64_t per_4bit_page = 0;   ///< What `per_page` would be with KvType::kRk4V4.
  Leeway leeway{};

  [[nodiscard]] std::uint64_t bytes_on_host(const Arrangement& choice) const {
    return (choice.embedding_on_host ? leeway.embedding : 0) + (choice.tower_on_host ? leeway.tower : 0);
  }

  /// The same costs under another arrangement, which leaves no leeway.
  [[nodiscard]] Footprint under(const Arrangement& choice) const {
    Footprint cost = *this;
    cost.weights -= bytes_on_host(choice);
    if (choice.lean_scratch) cost.fixed -= leeway.scratch;
    for (const int matrix : choice.expanded) cost.weights += leeway.matrices.at(matrix).growth;
    cost.leeway = {};
    return cost;
  }
};

/// Runs the self-check on the measured model.
struct Check {
  std::vector<std::string> avoided_routes;  ///< As the backend names them.
};

/// Every op has passed. Where one cannot, the answer is a Failure.
struct Checked {
  std::vector<std::string> avoided_routes;  ///< Those of the command, and those that failed on this rank.
  std::vector<std::string> replacements{};  ///< What failed, and without which route it passes.
  int ops = 0;
  double largest_error = 0;  ///< Relative to the CPU's results.
};

struct Load {
  int max_context = 0;
  int pages = 0;
  int slots = 0;
  int prefill_chunk = 0;
  bool cuda_graphs = true;
  int host_pages = 0;       ///< Room for pages in host memory.
  std::string cache_dir{};  ///< Empty for no disk tier.
  std::vector<std::string> avoided_routes{};
  std::uint64_t graph_bytes = 0;  ///< The most that CUDA graphs may take.
  std::uint64_t most_bytes = 0;   ///< The most that the rank may take, or 0 for all that is free.
  Arrangement arrangement{};
};

struct Progress {
  double fraction = 0;  ///< Of this rank's weights.
};

/// What a GPU rank finds after its warm-up. It is the same on all ranks.
struct GraphRoom {
  std::uint64_t spare_bytes = 0;  ///< What the tightest rank can still take.
  std::uint64_t graph_bytes = 0;  ///< Of that, what graphs may take.
  std::uint64_t round_bytes = 0;  ///< What one round's graph takes, or 0 without graphs.
};

struct Ready {
  std::string collective;                          ///< "none", "shared-memory", "mailbox", "nccl" or "host".
  std::string probe;                               ///< What the start-up probe found, for the log.
  std::string kernels;                             ///< "cpu", "volta" or "native".
  std::uint64_t used = 0;                          ///< Bytes of the device that this rank now holds, as measured.
  std::vector<std::string> launch_configurations;  ///< Their names. The first is in use; the CPU has none.
  std::vector<DiskEntry> disk_entries{};           ///< What this rank found in the cache folder.
  GraphRoom graphs{};
  std::vector<std::string> rival_routes{};  ///< Prefill routes whose stand-ins are faster on some cards.
};

/// Chooses among Ready::launch_configurations and Ready::rival_routes. They round differently, so it comes before any
/// request.
struct Configure {
  int launch_configuration = 0;
  std::vector<std::string> avoided_routes{};  ///< Those of Load, and any rivals.
};

}  // namespace tandem::proto
