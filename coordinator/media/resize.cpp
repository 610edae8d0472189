#include "coordinator/media/resize.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

namespace tandem::media {
namespace {

constexpr int kMostFractionBits = 22;  ///< With 8 bits of pixel and the filter's overshoot, a sum fits an int.

/// Keys' cubic with a = -0.5.
double cubic(double distance) {
  const double x = std::abs(distance);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? -0.5 * (((x - 5) * x + 8) * x - 4) : 0;
}

/// How the pixels along one axis are mixed, in fixed point.
class Filter {
 public:
  struct Taps {
    int first = 0;  ///< The input pixel of the first weight.
    std::vector<std::int16_t> weights{};
  };

  Filter(int inputs, int outputs) : taps_(outputs) {
    const double scale = 1.0 * inputs / outputs;
    const double stretch = std::max(scale, 1.0);
    std::vector<std::vector<double>> exact(outputs);
    double largest = 0;
    for (int output = 0; output < outputs; ++output) {
      const double centre = scale * (output + 0.5);
      const int first = taps_[output].first = std::max(0, static_cast<int>(std::lround(centre - 2 * stretch)));
      const int end = std::min(inputs, static_cast<int>(std::lround(centre + 2 * stretch)));
      std::vector<double>& weights = exact[output];
      for (int input = first; input < end; ++input) weights.push_back(cubic((input - centre + 0.5) / stretch));
      const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
      for (double& weight : weights) largest = std::max(largest, weight /= total);
    }
    constexpr long kLargestWeight = std::numeric_limits<std::int16_t>::max();
    while (std::lround(std::ldexp(largest, fraction_bits_)) > kLargestWeight) --fraction_bits_;
    for (int output = 0; output < outputs; ++output) {
      for (const double weight : exact[output]) {
        taps_[output].weights.push_back(static_cast<std::int16_t>(std::lround(std::ldexp(weight, fraction_bits_))));
      }
    }
  }

  [[nodiscard]] const std::vector<Taps>& taps() const { return taps_; }
  [[nodiscard]] int fraction_bits() const { return fraction_bits_; }

 private:
  std::vector<Taps> taps_;
  int fraction_bits_ = kMostFractionBits;
};

int half(int fraction_bits) { return 1 << (fraction_bits - 1); }

std::uint8_t to_byte(int sum, int fraction_bits) { return std::clamp(sum >> fraction_bits, 0, 255); }

Image resize_rows(const Image& image, int width) {
  const Filter filter(image.size.width, width);
  const int bits = filter.fraction_bits();
  const Size size{width, image.size.height};
  Image result{size, std::vector<std::uint8_t>(size.pixels() * kChannels)};
  const std::size_t row_bytes = image.rgb.size() / size.height;
  std::uint8_t* out = result.rgb.data();
  for (int y = 0; y < size.height; ++y) {
    const std::uint8_t* row = &image.rgb[y * row_bytes];
    for (const auto& [first, weights] : filter.taps()) {
      std::array<int, kChannels> sums{half(bits), half(bits), half(bits)};
      const std::uint8_t* in = row + static_cast<std::ptrdiff_t>(first) * kChannels;
      for (const int weight : weights) {
        for (int& sum : sums) sum += weight * *in++;
      }
      for (const int sum : sums) *out++ = to_byte(sum, bits);
    }
  }
  return result;
}

/// Whole rows are weighted and added, which the compiler turns into vector code.
Image resize_columns(const Image& image, int height) {
  const Filter filter(image.size.height, height);
  const int bits = filter.fraction_bits();
  const Size size{image.size.width, height};
  Image result{size, std::vector<std::uint8_t>(size.pixels() * kChannels)};
  const std::size_t row_bytes = result.rgb.size() / height;
  std::vector<int> sums(row_bytes);
  std::uint8_t* out = result.rgb.data();
  for (const auto& [first, weights] : filter.taps()) {
    std::ranges::fill(sums, half(bits));
    const std::uint8_t* in = &image.rgb[first * row_bytes];
    for (const std::int16_t weight : weights) {
      for (int& sum : sums) sum += weight * static_cast<std::int16_t>(*in++);
    }
    for (const int sum : sums) *out++ = to_byte(sum, bits);
  }
  return result;
}

}  // namespace

Image resize(Image image, Size size) {
  if (image.size.width != size.width) image = resize_rows(image, size.width);
  if (image.size.height != size.height) image = resize_columns(image, size.height);
  return image;
}

}  // namespace tandem::media
