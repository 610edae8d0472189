// What a backend does to save the GPU's memory, and the sizes by which plans for absent cards are made.
#include <doctest/doctest.h>

#include <cstdlib>

#include "tests/kernels/support/device.hpp"
#include "tests/kernels/support/weights.hpp"

#ifdef TANDEM_CUDA
#include "kernels/cuda/host_memory.hpp"
#include "kernels/cuda/ops.hpp"
#include "kernels/cuda/products.hpp"
#include "kernels/cuda/weight_loader.hpp"
#endif

namespace tandem::kernels::test {
namespace {

InputMap hadamard_of(int columns) { return {.factors = std::vector<float>(columns, -1), .hadamard_size = 256}; }

std::vector<float> look_up(const Weights& table, const std::vector<int>& tokens, int first_token) {
  const Buffer<int> input(tokens);
  const Buffer<float> out(tokens.size() * table.columns);
  backend().embed({&table, first_token, input.data(), static_cast<int>(tokens.size()), out.data()});
  return out.read("embeddings");
}

TEST_CASE("embed: a table in host memory gives the same bits, pinned or not" * doctest::skip(!on_gpu())) {
  constexpr int kRows = 2 * 16384 + 75;  // Three pieces.
  constexpr int kFirstToken = 50;
  std::vector<int> tokens{kFirstToken, kFirstToken - 1, kFirstToken + kRows - 1, kFirstToken + kRows};
  for (Random random(1); tokens.size() < 150;) tokens.push_back(random.below(kRows + 1000));
  for (const WeightShape& shape :
       {WeightShape{{{BlockType::kQ4_K, kRows}}, {{0, 512}}, WeightRole::kTable},
        WeightShape{{{BlockType::kIQ2_S, kRows}}, {{0, 256}}, WeightRole::kTable},
        WeightShape{{{BlockType::kPTQ1_0, kRows, 0}}, {{0, 256}}, WeightRole::kTable, true, {hadamard_of(256)}}}) {
    CAPTURE(shape.describe());
    WeightSource source = random_weights(shape);
    source.compact = true;
    const std::vector<float> expected = look_up(*backend().load(source), tokens, kFirstToken);
    for (const char* pinned_mib : {"", "0"}) {
      CAPTURE(pinned_mib);
      setenv("TANDEM_PINNED_MIB", pinned_mib, 1);
      CHECK(look_up(*backend().load_on_host(source), tokens, kFirstToken) == expected);
    }
    unsetenv("TANDEM_PINNED_MIB");
  }
}

#ifdef TANDEM_CUDA
TEST_CASE("linear: a lean scratch gives the same products in slices" * doctest::skip(!on_gpu())) {
  constexpr int kTokens = 1100;  // More than are mapped at once.
  constexpr int kColumns = 256;
  constexpr std::size_t kScratchRows = 1300;
  const cuda::Context& context = cuda::context_of(backend());
  cuda::Cublas cublas(context.stream);
  cuda::Products lean(context, cublas);
  lean.limit_scratch(sizeof(Half) * kScratchRows * kColumns);
  Random random(1);
  std::vector<Half> values(std::size_t{kTokens} * kColumns);
  for (Half& value : values) value = to_half(static_cast<float>(random.below(201) - 100) / 100);
  const Buffer<Half> x(values);
  for (const WeightShape& shape : {WeightShape{{{BlockType::kQ4_K, 1400}}, {{0, kColumns}}},
                                   WeightShape{{{BlockType::kPTQ1_0, 600, 0}, {BlockType::kF16, 24}},
                                               {{0, kColumns}},
                                               WeightRole::kProjection,
                                               true,
                                               {hadamard_of(kColumns)}}}) {
    CAPTURE(shape.describe());
    WeightSource source = random_weights(shape);
    source.compact = true;
    const std::unique_ptr<Weights> weights = backend().load(source);
    const Buffer<Half> scratch(kScratchRows * kColumns);
    const Buffer<float> whole(std::size_t{kTokens} * weights->rows);
    const Buffer<float> sliced(std::size_t{kTokens} * weights->rows);
    backend().linear({weights.get(), {x.data(), kColumns}, kTokens, whole.data()});
    lean.expanded({weights.get(), {x.data(), kColumns}, kTokens, sliced.data()}, scratch.data());
    scratch.check_guards("scratch");
    const auto are_close = [](float a, float b) {
      return std::abs(a - b) < 1e-3F;
    };  // cuBLAS may sum in another order.
    CHECK(std::ranges::equal(whole.read("whole"), sliced.read("sliced"), are_close));
  }
}

TEST_CASE("host memory: what cannot be pinned is pageable") {
  setenv("TANDEM_PINNED_MIB", "0", 1);
  const Memory memory = cuda::host_memory(1 << 20);
  CHECK_FALSE(cuda::is_pinned(memory));
  CHECK(memory[(1 << 20) - 1] == std::byte{0});
  setenv("TANDEM_PINNED_MIB", "2 GB", 1);
  CHECK_THROWS_WITH(cuda::host_memory(1), doctest::Contains("TANDEM_PINNED_MIB"));
  unsetenv("TANDEM_PINNED_MIB");
}

// These sizes are worked out on the host, so this needs no GPU.
TEST_CASE("backend: the stand-in gives the CUDA backend's sizes") {
  const std::unique_ptr<Backend> stand_in = make_gpu_stand_in();
  const auto near = [](std::size_t bytes) { return doctest::Approx(static_cast<double>(bytes)).epsilon(0.001); };
  for (const BlockType type : kBlockTypes) {
    for (const WeightRole role : {WeightRole::kProjection, WeightRole::kGated, WeightRole::kTable}) {
      for (const bool compact : {false, true}) {
        CAPTURE(block_info(type).name);
        CAPTURE(compact);
        const WeightSource source{.role = role,
                                  .rows = std::vector(4096, SourceRow{.type = type, .input = compact ? 0 : -1}),
                                  .runs = {{0, 5120}},
                                  .owner = {},
                                  .inputs = std::vector(compact ? 1 : 0, hadamard_of(5120)),
                                  .compact = compact};
        CHECK(static_cast<double>(stand_in->weight_bytes(source)) == near(cuda::WeightLoader::weight_bytes(source)));
        CHECK(stand_in->weight_scratch_bytes(source) == cuda::WeightLoader::scratch_bytes(source));
      }
    }
  }
  cuda::Context v100;
  v100.multiprocessors = 80;
  for (const int rows : {kMaxRoundRows, 4096}) {
    CHECK(stand_in->attention_scratch_bytes(12, 2, rows) == cuda::attention_scratch_bytes(v100, 12, 2, rows));
  }
}
#endif

}  // namespace
}  // namespace tandem::kernels::test
