#include "kernels/backend.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

#include "kernels/cpu/gpu_sizes.hpp"
#include "kernels/cpu/memory.hpp"
#include "kernels/cpu/ops.hpp"
#include "kernels/dflash.hpp"
#include "kernels/vision.hpp"

namespace tandem::kernels {
namespace {

/// Does everything at once, so nothing is ever waited for.
class CpuBackend : public Backend {
 public:
  explicit CpuBackend(int threads) : context_(threads) { result_.reserve(kMaxResultBytes); }

  [[nodiscard]] std::string device_name() const override {
    const int threads = context_.pool.threads();
    return "CPU (" + std::to_string(threads) + (threads == 1 ? " thread)" : " threads)");
  }
  [[nodiscard]] std::size_t free_bytes() const override { return cpu::available_bytes(); }

  [[nodiscard]] Memory allocate(std::size_t bytes) override { return cpu::map_zeroed(bytes); }
  void zero(void* data, std::size_t bytes) override { std::fill_n(static_cast<std::byte*>(data), bytes, std::byte{}); }
  void upload(void* to, const void* from, std::size_t bytes) override { copy(to, from, bytes); }
  void download(void* to, const void* from, std::size_t bytes) override { copy(to, from, bytes); }

  void copy_strided(const StridedCopy& op) override {
    for (std::size_t row = 0; row < op.rows; ++row) {
      copy(op.to + row * op.to_pitch, op.from + row * op.from_pitch, op.width);
    }
  }
  void synchronize() override {}

  [[nodiscard]] Memory allocate_staging(std::size_t bytes) override { return allocate(bytes); }
  void copy_beside(const StridedCopy& op) override { copy_strided(op); }

  void begin_download(const void* from, std::size_t bytes) override {
    result_.resize(bytes);
    copy(result_.data(), from, bytes);
  }
  std::span<const std::byte> finish_download() override { return result_; }

  [[nodiscard]] std::uint64_t saturations() const override { return context_.saturations; }

  [[nodiscard]] std::unique_ptr<Weights> load(const WeightSource& source) override {
    return source.role == WeightRole::kExperts ? cpu::load_experts(source) : cpu::load(source);
  }
  [[nodiscard]] std::size_t weight_bytes(const WeightSource& source) const override {
    const int columns = source.columns();
    std::size_t bytes = 0;
    for (const SourceRow& row : source.rows) bytes += stored_bytes(row.type, columns);
    return bytes;
  }
  [[nodiscard]] std::size_t weight_scratch_bytes(const WeightSource&) const override { return 0; }
  [[nodiscard]] std::size_t attention_scratch_bytes(int, int, int) const override { return 0; }

  [[nodiscard]] std::unique_ptr<VisionOps> make_vision_ops() override { return cpu::make_vision_ops(context_); }
  [[nodiscard]] std::unique_ptr<DflashOps> make_dflash_ops() override { return cpu::make_dflash_ops(context_); }

  Partials embed(const Embed& op) override { return cpu::embed(op, context_); }
  Partials linear(const Linear& op) override { return cpu::linear(op, context_); }
  void gated_linear(const GatedLinear& op) override { cpu::gated_linear(op, context_); }
  void route(const Route& op) override { cpu::route(op, context_); }
  void expert_linear(const ExpertLinear& op) override { cpu::expert_linear(op, context_); }
  void add_norm(const AddNorm& op) override { cpu::add_norm(op, context_); }
  void norm(const Norm& op) override { cpu::norm(op, context_); }
  void copy_rows(const CopyRows& op) override { cpu::copy_rows(op); }
  void attention(const Attention& op) override { cpu::attention(op, context_); }
  void mean_keys(const MeanKeys& op) override { cpu::mean_keys(op, context_); }
  void sum_queries(const SumQueries& op) override { cpu::sum_queries(op, context_); }
  void gdn(const Gdn& op) override { cpu::gdn(op, context_); }
  void store_tail(const StoreTail& op) override { cpu::store_tail(op, context_); }
  Partials append_tail(const AppendTail& op) override { return cpu::append_tail(op, context_); }
  void count_tokens(const CountTokens& op) override { cpu::count_tokens(op); }
  void find_cutoffs(const FindCutoffs& op) override { cpu::find_cutoffs(op, context_); }
  void summarize(const Summarize& op) override { cpu::summarize(op, context_); }
  void pick(const Pick& op) override { cpu::pick(op); }

 private:
  static void copy(void* to, const void* from, std::size_t bytes) {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }

  cpu::Context context_;
  std::vector<std::byte> result_;
};

class GpuStandIn final : public CpuBackend {
 public:
  GpuStandIn() : CpuBackend(1) {}

  [[nodiscard]] std::size_t weight_bytes(const WeightSource& source) const override {
    return cpu::gpu_weight_bytes(source);
  }
  [[nodiscard]] std::size_t weight_scratch_bytes(const WeightSource& source) const override {
    return cpu::gpu_weight_scratch_bytes(source);
  }
  [[nodiscard]] std::size_t attention_scratch_bytes(int query_heads, int kv_heads, int rows) const override {
    return cpu::gpu_attention_scratch_bytes(query_heads, kv_heads, rows);
  }
};

}  // namespace

std::unique_ptr<Backend> make_gpu_stand_in() { return std::make_unique<GpuStandIn>(); }

std::unique_ptr<Backend> make_cpu_backend(int threads) { return std::make_unique<CpuBackend>(threads); }

}  // namespace tandem::kernels
