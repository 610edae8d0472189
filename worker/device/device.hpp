// What a rank computes with: a backend, a way to reach the other ranks, and a way to replay work.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "kernels/backend.hpp"
#include "proto/startup.hpp"
#include "worker/device/idle_meter.hpp"

namespace tandem::worker {

/// The exchanges that can be under way at once.
inline constexpr int kLanes = 2;

/// Every rank makes the same calls in the same order. They are queued among the backend's ops. A graph may hold
/// exchanges of up to kMaxRoundRows rows.
class Collective {
 public:
  virtual ~Collective() = default;

  /// Backend::add_norm with the sum of all ranks' updates, taken in rank order so that all get the same bits.
  virtual void add_norm(const kernels::AddNorm& op) = 0;
  /// The same in two steps, so that other ops can run while the rows travel. The update may be overwritten at once, and
  /// `op.out` may be read after finish_add_norm() of that lane.
  virtual void begin_add_norm(const kernels::AddNorm& op, int /*lane*/) { add_norm(op); }
  virtual void finish_add_norm(int /*lane*/) {}
  /// Whether begin_add_norm() of so many rows leaves each rank only a share of the residual's rows. That residual then
  /// serves only begin_add_norm() of the same rows, and adds nothing to a checksum.
  [[nodiscard]] virtual bool scatters(int /*rows*/) const { return false; }
  /// `all` becomes every rank's `bytes`, a multiple of 16, in rank order. `mine` lies outside it.
  /// It must hold no 32-bit word of all ones, which the mailbox reserves: no negative integer, that is.
  virtual void all_gather(const void* mine, void* all, std::size_t bytes) = 0;
  /// Backend::summarize, all_gather() of the summaries, and Backend::pick. A route that fuses them gives the same bits,
  /// but may leave both ops' `summaries` as they are.
  virtual void sample(kernels::Backend& backend, const kernels::Summarize& own, const kernels::Pick& pick) {
    backend.summarize(own);
    all_gather(own.summaries, pick.summaries, sizeof(kernels::RowSummary) * own.rows);
    backend.pick(pick);
  }
  /// Throws LinkError if an exchange failed, which voids the results since. Call it once they are downloaded.
  virtual void check() = 0;
  /// The time spent so far in waiting for the other ranks' data, where it can be told from the exchange. It may lag.
  virtual double waited_seconds() { return 0; }
};

/// Totals over a rank's exchanges.
struct Traffic {
  std::uint64_t sent_bytes = 0;
  double waited_seconds = 0;
};

/// The time of one add_norm on the slowest rank.
struct ProbeTimes {
  double small_us = 0;  ///< Of a decode round's rows.
  double bulk_us = 0;   ///< Of `bulk_rows`, in all lanes together.
  int bulk_rows = 0;
};

struct CollectiveOptions {
  proto::Route route = proto::Route::kAuto;
  int max_rows = 0;  ///< Of a prefill chunk, or of a round if that has more.
  int width = 0;
};

struct Connection {
  std::unique_ptr<Collective> collective;
  std::string name;    ///< As in proto::Ready.
  std::string probe;   ///< What the start-up probe found.
  ProbeTimes times{};  ///< Of the routes that were chosen, if they were probed.
};

struct GraphUse {
  std::size_t graphs = 0;
  std::uint64_t evictions = 0;
};

struct DeviceOptions {
  int rank = 0;
  int ranks = 1;
  std::string backend;  ///< "cpu", "cuda", or "imagined" for a rank that only measures what a GPU would need.
  int device = 0;
  std::string kernels;  ///< "auto", "native" or "volta".
  int shared_fd = -1;   ///< A memory file that all ranks have open.
};

class Device {
 public:
  virtual ~Device() = default;

  [[nodiscard]] virtual kernels::Backend& backend() = 0;
  /// "cpu", "volta", "native" or "imagined".
  [[nodiscard]] virtual std::string kernels_name() const = 0;
  /// All that this rank holds of the backend's memory, with what the runtime takes for itself.
  [[nodiscard]] virtual std::size_t used_bytes() const = 0;
  [[nodiscard]] virtual IdleMeter& idle_meter() = 0;
  [[nodiscard]] virtual Traffic traffic() const = 0;
  /// The card's PCI address, by which NVML knows it. Empty for the CPU.
  [[nodiscard]] virtual std::string bus_id() const = 0;

  /// The most of the backend's memory that connect() takes. Linear in `max_rows`.
  [[nodiscard]] virtual std::size_t collective_bytes(const CollectiveOptions& options) const = 0;
  /// All ranks call it together, and come to the same choice.
  [[nodiscard]] virtual Connection connect(const CollectiveOptions& options) = 0;

  /// Returns once every rank has called it, however long that takes.
  virtual void barrier() = 0;

  /// Does what `work` queues, which must be the same for equal keys. A GPU records it as a graph, and replays that for
  /// as long as it keeps it.
  virtual void replay(std::uint64_t key, const std::function<void()>& work) = 0;
  /// After it, a key may stand for other work.
  virtual void forget_recordings() = 0;
  /// Measures the largest graph so far, and keeps graphs within `load.graph_bytes` or what is left. All ranks call it
  /// together, once all else is allocated.
  virtual proto::GraphRoom limit_graphs(const proto::Load& /*load*/) { return {}; }
  [[nodiscard]] virtual GraphUse graph_use() const { return {}; }
};

std::unique_ptr<Device> open_device(const DeviceOptions& options);

}  // namespace tandem::worker
