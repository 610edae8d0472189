#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/backend.hpp"
#include "kernels/cuda/dflash_ops.hpp"
#include "kernels/cuda/experts.hpp"
#include "kernels/cuda/head_tail.hpp"
#include "kernels/cuda/host_memory.hpp"
#include "kernels/cuda/host_table.hpp"
#include "kernels/cuda/ops.hpp"
#include "kernels/cuda/products.hpp"
#include "kernels/cuda/strided_copy.hpp"
#include "kernels/cuda/vision_ops.hpp"
#include "kernels/cuda/weight_loader.hpp"

namespace tandem::kernels::cuda {
namespace {

struct Option {
  LaunchConfiguration launch;
  /// A product that needs every SM takes twice as long when something else holds one, such as a rank on the same card.
  int free_sms = 0;
};

/// The first is the default, and its prefetch fits a V100's 6 MB of L2.
constexpr std::array<Option, 6> kOptions{{{{90, 4}}, {{90, 2}}, {{90, 0}}, {{90, 10}}, {{60, 4}}, {{90, 4}, 6}}};

constexpr const char* kCublasRoute = "cuBLAS";
constexpr const char* kGemmAttentionRoute = "GEMM attention";
constexpr const char* kNativeRoute = "native tensor-core instruction";

class CudaBackend final : public Backend {
 public:
  CudaBackend(std::string name, const Context& context) : name_(std::move(name)), context_(context) {
    context_.saturations = reinterpret_cast<unsigned long long*>(saturations_.get());
    check(cudaGetDevice(&device_));
    check(cudaStreamCreateWithFlags(&copy_stream_, cudaStreamNonBlocking));
  }

  ~CudaBackend() override {
    cudaStreamSynchronize(context_.stream);
    cudaStreamDestroy(context_.stream);
    cudaStreamDestroy(copy_stream_);
  }

  [[nodiscard]] const Context& context() const { return context_; }
  [[nodiscard]] std::string device_name() const override { return name_; }

  [[nodiscard]] std::size_t free_bytes() const override {
    std::size_t free = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&free, &total));
    return free;
  }

  Memory allocate(std::size_t bytes) override { return device_memory(bytes); }
  void zero(void* data, std::size_t bytes) override { check(cudaMemsetAsync(data, 0, bytes, context_.stream)); }
  // The runtime has read pageable memory by the time the call returns.
  void upload(void* to, const void* from, std::size_t bytes) override { copy(to, from, bytes); }

  void download(void* to, const void* from, std::size_t bytes) override {
    copy(to, from, bytes);
    fetch_saturations();
    check(cudaStreamSynchronize(context_.stream));
  }

  void copy_strided(const StridedCopy& op) override { cuda::copy_strided(context_, op); }
  void synchronize() override { check(cudaStreamSynchronize(context_.stream)); }

  Memory allocate_staging(std::size_t bytes) override { return host_memory(bytes); }

  void copy_beside(const StridedCopy& op) override {
    check(cudaSetDevice(device_));  // Each thread has its own current device.
    queue_transfer(op, copy_stream_);
    check(cudaStreamSynchronize(copy_stream_));
  }

  void begin_download(const void* from, std::size_t bytes) override {
    result_bytes_ = bytes;
    copy(results_.get(), from, bytes);
    fetch_saturations();
    downloaded_.record(context_.stream);
  }

  std::span<const std::byte> finish_download() override {
    downloaded_.wait();
    return {results_.get(), result_bytes_};
  }

  [[nodiscard]] std::uint64_t saturations() const override {
    std::uint64_t count = 0;
    std::memcpy(&count, results_.get() + kMaxResultBytes, sizeof(count));
    return count;
  }

  void reserve_weights(std::size_t bytes) override { loader_.reserve(bytes); }
  std::unique_ptr<Weights> load(const WeightSource& source) override {
    if (source.role != WeightRole::kExperts) return loader_.load(source);
    return std::make_unique<PackedExperts>(context_, source, loader_.load(source));
  }
  std::unique_ptr<Weights> load_on_host(const WeightSource& source) override {
    return std::make_unique<HostTable>(context_, source);
  }
  void use_lean_scratch() override {
    loader_.limit_scratch(kLeanScratchBytes);
    products_.limit_scratch(kLeanScratchBytes);
  }
  [[nodiscard]] std::size_t weight_bytes(const WeightSource& source) const override {
    return WeightLoader::weight_bytes(source);
  }
  [[nodiscard]] std::size_t weight_scratch_bytes(const WeightSource& source) const override {
    return WeightLoader::scratch_bytes(source);
  }
  [[nodiscard]] std::size_t attention_scratch_bytes(int query_heads, int kv_heads, int rows) const override {
    return cuda::attention_scratch_bytes(context_, query_heads, kv_heads, rows);
  }

  [[nodiscard]] std::vector<std::string> launch_configurations() const override {
    std::vector<std::string> names;
    names.reserve(kOptions.size());
    for (const auto& [launch, free_sms] : kOptions) {
      names.push_back(
          fmt::format("even shares below {}% use, {} MiB prefetch", launch.least_busy_percent, launch.prefetch_mib));
      if (free_sms > 0) names.back() += fmt::format(", {} SMs left free", free_sms);
    }
    return names;
  }

  void use_launch_configuration(int index) override {
    context_.configuration = kOptions.at(index).launch;
    products_.leave_free(kOptions.at(index).free_sms);
  }

  [[nodiscard]] std::vector<std::string> optional_routes() const override {
    std::vector<std::string> names{kCublasRoute, kGemmAttentionRoute};
    if (first_primitive_ != Primitive::kVolta) names.emplace_back(kNativeRoute);
    return names;
  }

  [[nodiscard]] std::vector<std::string> rival_routes() const override { return {kGemmAttentionRoute}; }

  void avoid_routes(const std::vector<std::string>& names) override {
    const auto uses = [&](const char* route) { return std::ranges::find(names, route) == names.end(); };
    uses_cublas_ = uses(kCublasRoute);
    uses_gemm_attention_ = uses_cublas_ && uses(kGemmAttentionRoute);
    context_.primitive = uses(kNativeRoute) ? first_primitive_ : Primitive::kVolta;
  }

  std::unique_ptr<VisionOps> make_vision_ops() override { return cuda::make_vision_ops(context_, cublas_); }
  std::unique_ptr<DflashOps> make_dflash_ops() override { return cuda::make_dflash_ops(context_); }

  Partials linear(const Linear& op) override {
    if (streams(op)) return products_.streamed(op, loader_.scratch());
    return products_.expanded(op, loader_.scratch());
  }

  void gated_linear(const GatedLinear& op) override {
    if (streams(op.product) && packed(op.product).interleaved) {
      products_.streamed(op.product, loader_.scratch(), op.out);
    } else {
      swiglu(context_, op, linear(op.product));
    }
  }

  void route(const Route& op) override { cuda::route(context_, op); }
  void expert_linear(const ExpertLinear& op) override { cuda::expert_linear(context_, op); }
  Partials embed(const Embed& op) override {
    const auto* on_host = dynamic_cast<const HostTable*>(op.table);
    return on_host != nullptr ? on_host->embed(op) : cuda::embed(context_, op);
  }
  void add_norm(const AddNorm& op) override { cuda::add_norm(context_, op); }
  void norm(const Norm& op) override { cuda::norm(context_, op); }
  void copy_rows(const CopyRows& op) override { cuda::copy_rows(context_, op); }
  void attention(const Attention& op) override {
    if (uses_gemm_attention_ && suits_gemm_attention(op)) return gemm_attention(context_, cublas_, op);
    cuda::attention(context_, op);
  }
  void mean_keys(const MeanKeys& op) override { cuda::mean_keys(context_, op); }
  void sum_queries(const SumQueries& op) override { cuda::sum_queries(context_, op); }
  void gdn(const Gdn& op) override {
    op.batch.prefill ? gdn_prefill(context_, op) : gdn_round(context_, op, gdn_round_memory_.get());
  }
  void store_tail(const StoreTail& op) override { cuda::store_tail(context_, op); }
  Partials append_tail(const AppendTail& op) override { return cuda::append_tail(context_, op); }
  void count_tokens(const CountTokens& op) override { cuda::count_tokens(context_, op); }
  void find_cutoffs(const FindCutoffs& op) override { cuda::find_cutoffs(context_, op); }
  void summarize(const Summarize& op) override { cuda::summarize(context_, op); }
  void pick(const Pick& op) override { cuda::pick(context_, op); }
  void sample(const Summarize& own, const Pick& op) override { cuda::sample(context_, own, op); }

 private:
  static const PackedWeights& packed(const Linear& op) { return static_cast<const PackedWeights&>(*op.weights); }

  [[nodiscard]] bool streams(const Linear& op) const { return !uses_cublas_ || op.rows <= most_streamed_rows_; }

  void copy(void* to, const void* from, std::size_t bytes) const {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, context_.stream));
  }

  void fetch_saturations() { copy(results_.get() + kMaxResultBytes, saturations_.get(), sizeof(std::uint64_t)); }

  std::string name_;
  Context context_;
  Primitive first_primitive_ = context_.primitive;
  int most_streamed_rows_ = most_streamed_rows(compiled_architecture());
  bool uses_cublas_ = true;
  bool uses_gemm_attention_ = true;
  int device_ = 0;
  cudaStream_t copy_stream_ = nullptr;
  Memory saturations_ = device_memory(sizeof(std::uint64_t));
  Memory gdn_round_memory_ = device_memory(gdn_round_bytes(context_));
  Memory results_ = pinned_memory(kMaxResultBytes + sizeof(std::uint64_t));  ///< A result, then the saturations.
  std::size_t result_bytes_ = 0;
  Event downloaded_;
  WeightLoader loader_{context_};
  Cublas cublas_{context_.stream};
  Products products_{context_, cublas_};
};

}  // namespace

const Context& context_of(const Backend& backend) { return dynamic_cast<const CudaBackend&>(backend).context(); }

std::unique_ptr<Backend> make_backend(int device, bool force_volta) {
  check(cudaSetDevice(device));
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device));
  Context context;
  context.primitive = force_volta || compiled_architecture() < 75 ? Primitive::kVolta : Primitive::kTuring;
  context.multiprocessors = properties.multiProcessorCount;
  context.configuration = kOptions.front().launch;
  check(cudaStreamCreateWithFlags(&context.stream, cudaStreamNonBlocking));
  return std::make_unique<CudaBackend>(properties.name, context);
}

}  // namespace tandem::kernels::cuda
