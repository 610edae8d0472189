#include "kernels/bench/memory_kernels.hpp"
#include "kernels/cuda/device_math.cuh"
#include "kernels/sampling_math.hpp"

namespace tandem::kernels::bench {
namespace {

constexpr int kThreads = 256;
constexpr int kLoadsInFlight = 8;

template <typename Value>
__global__ void fill_kernel(Value* data, std::size_t count, float deviation) {
  for (std::size_t i = blockIdx.x * kThreads + threadIdx.x; i < count; i += gridDim.x * kThreads) {
    const std::uint64_t bits = mix_bits(i + count);
    const auto sum = static_cast<int>((bits & 0xFFFFU) + (bits >> 16U & 0xFFFFU) + (bits >> 32U & 0xFFFFU));
    data[i] = static_cast<Value>(deviation * (static_cast<float>(sum) / 32768 - 3));
  }
}

__global__ void read_kernel(const uint4* data) {
  [[maybe_unused]] __shared__ volatile std::uint32_t sink[kThreads];  // Keeps the compiler from dropping the loads.
  const uint4* from = data + std::size_t{blockIdx.x} * kThreads * kLoadsInFlight + threadIdx.x;
  std::uint32_t bits = 0;
#pragma unroll
  for (int i = 0; i < kLoadsInFlight; ++i) {
    const uint4 value = cuda::load_streaming(from + i * kThreads);
    bits ^= value.x ^ value.y ^ value.z ^ value.w;
  }
  sink[threadIdx.x] = bits;
}

cuda::Grid whole_card(const cuda::Context& context) { return {dim3(8 * context.multiprocessors), kThreads}; }

}  // namespace

void fill_random(const cuda::Context& context, float* data, std::size_t count, float deviation) {
  cuda::launch(context, fill_kernel<float>, whole_card(context), data, count, deviation);
}

void fill_random(const cuda::Context& context, Half* data, std::size_t count, float deviation) {
  cuda::launch(context, fill_kernel<half>, whole_card(context), reinterpret_cast<half*>(data), count, deviation);
}

void read_all(const cuda::Context& context, const std::byte* data, std::size_t bytes) {
  const auto blocks = static_cast<unsigned>(bytes / (sizeof(uint4) * kThreads * kLoadsInFlight));
  cuda::launch(context, read_kernel, {dim3(blocks), kThreads}, reinterpret_cast<const uint4*>(data));
}

}  // namespace tandem::kernels::bench
