#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "common/error.hpp"
#include "common/quant/gpu_bytes.hpp"
#include "tests/kernels/support/device.hpp"
#include "tests/kernels/support/weights.hpp"

namespace tandem::kernels::test {
namespace {

TEST_CASE("backend: memory is aligned and zeroed, even where it was used before") {
  for (const std::size_t bytes : {1, 1000, 1 << 20, 1000}) {
    const Memory memory = backend().allocate(bytes);
    std::vector<char> contents(bytes, 1);
    backend().download(contents.data(), memory.get(), bytes);
    CHECK(reinterpret_cast<std::uintptr_t>(memory.get()) % 256 == 0);
    CHECK(std::ranges::count(contents, 0) == bytes);
    contents.assign(bytes, 1);
    backend().upload(memory.get(), contents.data(), bytes);
  }
}

TEST_CASE("backend: copies take effect in order") {
  Cases().run("upload, zero and a download in two halves", [] {
    std::vector<int> values = Random(1).permutation(Backend::kMaxResultBytes / sizeof(int));
    std::vector<int> expected = values;
    const Buffer<int> buffer(values.size());
    backend().upload(buffer.data(), values.data(), Backend::kMaxResultBytes);
    std::ranges::fill(values, -2);
    backend().zero(buffer.data() + 3, 5 * sizeof(int));
    std::fill_n(expected.begin() + 3, 5, 0);

    backend().begin_download(buffer.data(), Backend::kMaxResultBytes);
    backend().upload(buffer.data(), values.data(), Backend::kMaxResultBytes);
    expect_same_bytes("before", backend().finish_download(), std::as_bytes(std::span(expected)), sizeof(int));
    expect_same_bits<int>("after", buffer.read("buffer"), values);
  });
}

TEST_CASE("backend: a strided copy moves its rows and nothing else, aligned or not") {
  struct Shape {
    std::size_t offset, width, rows;  // In words.
  };
  Cases cases;
  for (const Shape shape : {Shape{0, 4, 1}, {4, 2052, 17}, {0, 8, 1100}, {1, 8, 3}, {0, 7, 3}, {0, 4, 0}}) {
    cases.run(text(shape.rows, " rows of ", shape.width, " words from ", shape.offset), [&] {
      const std::size_t from_pitch = shape.width + 4;
      const std::size_t to_pitch = shape.width + 12;
      const std::vector<int> values = Random(1).permutation(static_cast<int>(from_pitch * (shape.rows + 1)));
      std::vector<int> expected(to_pitch * (shape.rows + 1), -7);
      const Buffer<int> source(values);
      const std::array targets{Buffer<int>(expected), Buffer<int>(expected)};
      for (std::size_t row = 0; row < shape.rows; ++row) {
        std::copy_n(&values[row * from_pitch + shape.offset], shape.width, &expected[row * to_pitch]);
      }
      const auto check = [&](const char* what, const int* from, const Buffer<int>& to) {
        backend().copy_strided({reinterpret_cast<std::byte*>(to.data()), sizeof(int) * to_pitch,
                                reinterpret_cast<const std::byte*>(from + shape.offset), sizeof(int) * from_pitch,
                                sizeof(int) * shape.width, shape.rows});
        expect_same_bits<int>(what, to.read(what), expected);
      };
      check("from the device", source.data(), targets[0]);
      check("from the host", values.data(), targets[1]);
    });
  }
}

TEST_CASE("backend: weights stay near their stored size") {
  for (const BlockType type : {BlockType::kQ8_0, BlockType::kQ4_K, BlockType::kQ5_K, BlockType::kQ6_K}) {
    const std::size_t bytes = backend().weight_bytes(random_weights({{{type, 256}}, {{1024, 1024}}}));
    CHECK(double(bytes) / double(256 * stored_bytes(type, 1024)) == doctest::Approx(1).epsilon(0.25).scale(0));
  }
}

TEST_CASE("backend: weights take what is planned for them" * doctest::skip(!on_gpu())) {
  for (const BlockType type : kBlockTypes) {
    CAPTURE(static_cast<int>(type));
    WeightSource source = random_weights({{{type, 256}}, {{0, 4096}}});
    for (const bool compact : {false, true}) {
      source.compact = compact;
      CHECK(backend().weight_bytes(source) - gpu_bytes(type, 256 * 4096, compact) <= 256 * sizeof(float));
    }
  }
}

TEST_SUITE("large") {
  TEST_CASE("backend: an allocation that cannot fit throws, and leaves the backend usable") {
    CHECK(backend().free_bytes() > 0);
    CHECK_THROWS_AS(static_cast<void>(backend().allocate(std::size_t{1} << 60U)), Error);
    Cases().run("an op afterwards", [] {
      const Buffer<int> counts(std::vector{4});
      const Buffer<int> indices(std::vector{0});
      backend().count_tokens({counts.data(), indices.data(), 1});
      expect_same_bits<int>("counts", counts.read("counts"), std::vector{5});
    });
  }
}

}  // namespace
}  // namespace tandem::kernels::test
