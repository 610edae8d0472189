// TableEncoding for one tile of tokens, where decoding is most of the work and shared memory has little else to do.
#include "kernels/cuda/linear_kernel.cuh"
#include "kernels/cuda/table_encoding.cuh"

namespace tandem::kernels::cuda {

/// Has TableEncoding's records and bits, but looks half of the levels up in shared memory, two to a byte, so that
/// the integer unit and the load unit share the work. A byte's entry is there kCopies times, side by side, so that at
/// most two lanes meet in a bank.
struct SharedTableEncoding : TableEncoding {
  static constexpr int kCopies = 16;
  static constexpr int kGridEntries = 256 * kCopies;

  template <int kThreads>
  __device__ __forceinline__ static void write_grid(const Alphabet& alphabet, uint4* to) {
#pragma unroll
    for (int first = 0; first < kGridEntries / 4; first += kThreads) {
      const std::uint32_t byte = (first + threadIdx.x) / (kCopies / 4);
      const std::uint32_t negative = permute(alphabet.magnitudes[0], alphabet.magnitudes[1], byte);
      const std::uint32_t positive = permute(alphabet.magnitudes[2], alphabet.magnitudes[3], byte ^ 0x8888U);
      const std::uint32_t entry = __byte_perm(0x80808080U + positive - negative, 0, 0x4140);
      to[first + threadIdx.x] = {entry, entry, entry, entry};
    }
  }

  __device__ __forceinline__ uint4 decode(int unit, int piece, const Alphabet& alphabet) const {
    const half2 two = as_half2(alphabet.extended ? word(factors[piece / 2], unit / 2) : word(factors[0], unit / 2));
    const half2 scale = repeat_half(two, unit % 2);
    const half2 offset = __hmul2(scale, __float2half2_rn(-0x1p-17F));  // As in scale_levels().
    const auto copy = static_cast<unsigned>(__cvta_generic_to_shared(alphabet.grid + lane_id() % kCopies));
    const auto pair = [&](int index) {
      // One dot product picks the byte, multiplies it by the entries' stride, and adds the address.
      const unsigned address = __dp4a(word(levels.vectors[unit], piece), 4U * kCopies << (8 * index), copy);
      return as_bits(__hfma2(*static_cast<const half2*>(__cvta_shared_to_generic(address)), scale, offset));
    };
    const uint4 first_half = scale_levels(levels.biased_levels(unit, piece, 0, alphabet), 0, scale);
    return {first_half.x, first_half.y, pair(2), pair(3)};
  }
};

void launch_shared_table(const Context& context, const Product& product) {
  using Shape = Variant<SharedTableEncoding, 1>;
  constexpr int kSharedBytes = kGridBytes<SharedTableEncoding> + 2 * sizeof(Shape::Shared);
  with_primitive(context.primitive, [&]<typename Mma>(Mma) {
    launch(context, linear_kernel<Mma, SharedTableEncoding, 1>,
           {dim3(product.cut.shares.value() * Shape::kShareBlocks), Shape::kThreads, kSharedBytes}, product);
  });
}

}  // namespace tandem::kernels::cuda
