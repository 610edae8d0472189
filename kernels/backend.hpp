// Where the model runs. The forward pass is written once against this interface; each op's header is its contract.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kernels/attention.hpp"
#include "kernels/experts.hpp"
#include "kernels/gdn.hpp"
#include "kernels/head_tail.hpp"
#include "kernels/linear.hpp"
#include "kernels/memory.hpp"
#include "kernels/norm.hpp"
#include "kernels/page_ranking.hpp"
#include "kernels/sampling.hpp"

namespace tandem::kernels {

class DflashOps;
class VisionOps;

/// `rows` runs of `width` bytes, whose starts lie a pitch apart. Either side is the backend's memory or the host's.
struct StridedCopy {
  std::byte* to = nullptr;
  std::size_t to_pitch = 0;
  const std::byte* from = nullptr;
  std::size_t from_pitch = 0;
  std::size_t width = 0;
  std::size_t rows = 1;
};

/// Copies and ops take effect in the order of their calls, but may return before they have.
class Backend {
 public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual std::string device_name() const = 0;
  [[nodiscard]] virtual std::size_t free_bytes() const = 0;

  /// Zeroed. Throws Error if there is no room.
  [[nodiscard]] virtual Memory allocate(std::size_t bytes) = 0;
  virtual void zero(void* data, std::size_t bytes) = 0;
  /// `from` may be reused on return.
  virtual void upload(void* to, const void* from, std::size_t bytes) = 0;
  /// Waits for all earlier work. `to` is filled on return.
  virtual void download(void* to, const void* from, std::size_t bytes) = 0;

  virtual void copy_strided(const StridedCopy& copy) = 0;
  /// Waits for all earlier work.
  virtual void synchronize() = 0;

  /// Host memory for copies, pinned if that can be done.
  [[nodiscard]] virtual Memory allocate_staging(std::size_t bytes) = 0;
  /// For one other thread: copies beside the queued work, in no order with it, and is done on return.
  virtual void copy_beside(const StridedCopy& copy) = 0;

  /// A download of up to kMaxResultBytes in two halves, so that more work can be queued before the wait.
  /// The bytes that finish_download() returns are valid until the next one begins.
  virtual void begin_download(const void* from, std::size_t bytes) = 0;
  virtual std::span<const std::byte> finish_download() = 0;
  static constexpr std::size_t kMaxResultBytes = std::size_t{16} << 10U;

  /// Values clamped when narrowed to FP16, up to the last download.
  [[nodiscard]] virtual std::uint64_t saturations() const = 0;

  /// May be called once, with the sum of weight_bytes() to come, so that no matrix wastes the end of an allocation.
  virtual void reserve_weights(std::size_t /*bytes*/) {}
  [[nodiscard]] virtual std::unique_ptr<Weights> load(const WeightSource& source) = 0;
  /// For a table that serves only Embed, with one `first_token`. It gives the same bits.
  [[nodiscard]] virtual std::unique_ptr<Weights> load_on_host(const WeightSource& source) { return load(source); }
  /// Caps weight_scratch_bytes() at kLeanScratchBytes for the matrices that are loaded from here on.
  virtual void use_lean_scratch() {}
  static constexpr std::size_t kLeanScratchBytes = std::size_t{96} << 20U;
  /// The memory that load() would keep.
  [[nodiscard]] virtual std::size_t weight_bytes(const WeightSource& source) const = 0;
  /// The memory, shared by all matrices, that the backend takes for itself if this is the largest one it loads.
  [[nodiscard]] virtual std::size_t weight_scratch_bytes(const WeightSource& source) const = 0;
  /// For up to `rows` rows. Grows linearly with them from kMaxRoundRows on.
  [[nodiscard]] virtual std::size_t attention_scratch_bytes(int query_heads, int kv_heads, int rows) const = 0;

  /// Ways to launch the products, to be timed on the card. The first is the default; the CPU has none.
  [[nodiscard]] virtual std::vector<std::string> launch_configurations() const { return {}; }
  /// May change the order of sums, so graphs recorded before must not be used again.
  virtual void use_launch_configuration(int /*index*/) {}

  /// The names of the ways to compute an op for which this backend has a stand-in.
  [[nodiscard]] virtual std::vector<std::string> optional_routes() const { return {}; }
  /// Uses the stand-ins of exactly these routes. Weights are packed for a tensor-core instruction, so those that were
  /// loaded before that route is switched must not be used again.
  virtual void avoid_routes(const std::vector<std::string>& /*names*/) {}
  /// The optional routes of a prefill that lose to their stand-ins on some cards, so that they are worth timing.
  [[nodiscard]] virtual std::vector<std::string> rival_routes() const { return {}; }

  [[nodiscard]] virtual std::unique_ptr<VisionOps> make_vision_ops() = 0;
  [[nodiscard]] virtual std::unique_ptr<DflashOps> make_dflash_ops() = 0;

  virtual Partials embed(const Embed& op) = 0;
  virtual Partials linear(const Linear& op) = 0;
  virtual void gated_linear(const GatedLinear& op) = 0;
  virtual void route(const Route& op) = 0;
  virtual void expert_linear(const ExpertLinear& op) = 0;
  virtual void add_norm(const AddNorm& op) = 0;
  virtual void norm(const Norm& op) = 0;
  virtual void copy_rows(const CopyRows& op) = 0;
  virtual void attention(const Attention& op) = 0;
  virtual void mean_keys(const MeanKeys& op) = 0;
  virtual void sum_queries(const SumQueries& op) = 0;
  virtual void gdn(const Gdn& op) = 0;
  virtual void store_tail(const StoreTail& op) = 0;
  virtual Partials append_tail(const AppendTail& op) = 0;
  virtual void count_tokens(const CountTokens& op) = 0;
  virtual void find_cutoffs(const FindCutoffs& op) = 0;
  virtual void summarize(const Summarize& op) = 0;
  virtual void pick(const Pick& op) = 0;
  /// Both, for a rank that has no peers. `op.summaries` is not read, and `own.summaries` may be left as it is.
  virtual void sample(const Summarize& own, const Pick& op) {
    summarize(own);
    pick({own.summaries, 1, op.requests, op.rows, op.samples, op.tokens, op.round_tokens});
  }
};

/// `threads` includes the caller's.
std::unique_ptr<Backend> make_cpu_backend(int threads);
/// A CPU backend that answers questions of size as the CUDA backend would, to plan for cards that are not there.
std::unique_ptr<Backend> make_gpu_stand_in();

}  // namespace tandem::kernels
