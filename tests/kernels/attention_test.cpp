#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "tests/kernels/attention_oracle.hpp"

namespace tandem::kernels::test::attention {
namespace {

constexpr KvType kKvTypes[] = {KvType::kF16, KvType::kInt8, KvType::kRk8V4, KvType::kRk4V4};

struct Pass {
  std::vector<SequenceRows> sequences;
  int width;
  bool prefill = false;
  int draft = 0;  ///< Passes with different drafts have different tokens at the same position.
  bool store_only = false;
};

Pass prefill(int slot, int position, int rows) { return {{{slot, position, rows}}, rows, true}; }

/// One attention layer, whose pages are shuffled and start as poison.
class Layer {
 public:
  explicit Layer(const Setup& setup)
      : setup_(setup),
        inputs_(setup),
        oracle_(setup_, inputs_),
        query_norm_(inputs_.query_norm),
        key_norm_(inputs_.key_norm),
        table_(page_table(setup)),
        pool_(std::size_t(pool_pages(setup)) * setup.kv_heads * head_page_bytes(setup.type)) {}

  /// Stores a slot's keys and values up to `end`, from inputs that are uploaded only once.
  void fill(int slot, int end) {
    const PlanesBuffer tokens(inputs_.tokens, 1);
    const HalfBuffer out(kTokens, setup_.query_heads * kHeadDim);
    for (int position = setup_.first_key; position < end;) {
      const int first = token_index(slot, position, 0);
      const int rows = std::min(kTokens - first, end - position);
      Pass pass = prefill(slot, position, rows);
      pass.store_only = true;
      launch(pass, tokens.view(first), out);
      position += rows;
    }
    expect_written_rows("out", out.read("out"), std::array{SequenceRows{}});
    if (setup_.shared_pages > 0) return;  // Such layers are only compared with themselves.
    for (int position = setup_.first_key; position < end; ++position) {
      oracle_.store(slot, position, inputs_.tokens[token_index(slot, position, 0)]);
    }
  }

  Matrix<Half> run(const Pass& pass) { return run(pass, gather(pass), pass.width > 200 ? 1 : 1 + pass.width % 3); }

  Matrix<Half> run(const Pass& pass, const Matrix<float>& projected, int planes) {
    const HalfBuffer out(projected.rows, setup_.query_heads * kHeadDim);
    launch(pass, PlanesBuffer(projected, planes).view(), out);
    pool_.check_guards("pages");
    return out.read("out");
  }

  void check(Cases& cases, const Pass& pass) {
    cases.run(
        text(setup_.describe(), pass.prefill ? ", prefill " : ", round ", describe_batch(pass.sequences, pass.width)),
        [&] {
          const Matrix<float> projected = gather(pass);
          for_each_row(pass, [&](int row, int slot, int at) { oracle_.store(slot, at, projected[row]); });
          const Matrix<Half> out = run(pass);
          compare(pass, projected, out);
          expect_written_rows("out", out, pass.sequences);
        });
  }

  /// Compares the mean keys of a filled slot's pages with those of its inputs, which were never turned or quantized.
  void check_mean_keys(int slot, const std::vector<int>& page_indices, Tolerance tolerance) const {
    const int count = static_cast<int>(page_indices.size());
    const int stride = setup_.kv_heads * kContentDims + 1;
    const std::vector<int> table = page_table(setup_);
    std::vector<int> numbers(count);
    for (int i = 0; i < count; ++i) numbers[i] = table[slot * setup_.pages() + page_indices[i]];
    const Buffer<int> pages(numbers);
    const Buffer<float> out(std::size_t{1} * count * stride);
    backend().mean_keys({{setup_.type, pool_.data()}, setup_.kv_heads, pages.data(), count, out.data(), stride});
    const std::vector<float> means = out.read("mean keys");
    Comparison comparison("mean keys", tolerance);
    for (int i = 0; i < count; ++i) {
      if (!is_poison(&means[(i + 1) * stride - 1])) report("written between the pages' means");
      for (int head = 0; head < setup_.kv_heads; ++head) {
        std::array<double, kContentDims> sum{};
        for (int token = 0; token < kPageTokens; ++token) {
          const float* raw = inputs_.tokens[token_index(slot, page_indices[i] * kPageTokens + token, 0)];
          const Head key = normalized(raw + setup_.key_column(head), inputs_.key_norm);
          for (int dim = 0; dim < kContentDims; ++dim) sum[dim] += key[kRotaryDim + dim];
        }
        const double length = std::sqrt(sum_of_squares(sum.data(), kContentDims));
        for (int dim = 0; dim < kContentDims; ++dim) {
          const int column = head * kContentDims + dim;
          comparison.add(i, column, means[i * stride + column], sum[dim] / length, 1 / std::sqrt(kContentDims));
        }
      }
    }
  }

  /// Padding rows are NaN.
  [[nodiscard]] Matrix<float> gather(const Pass& pass) const {
    Matrix<float> projected(static_cast<int>(pass.sequences.size()) * pass.width, inputs_.tokens.columns, NAN);
    for_each_row(pass, [&](int row, int slot, int position) {
      std::ranges::copy(inputs_.tokens.row(token_index(slot, position, pass.draft)), projected[row]);
    });
    return projected;
  }

 private:
  static int pool_pages(const Setup& setup) {
    return setup.shared_pages + kMaxSlots * (setup.pages() - setup.shared_pages);
  }

  static std::vector<int> page_table(const Setup& setup) {
    std::vector<int> unused = Random(4).permutation(pool_pages(setup));
    std::vector<int> table;
    for (int i = 0; i < kMaxSlots * setup.pages(); ++i) {
      const bool shared = i >= setup.pages() && i % setup.pages() < setup.shared_pages;
      table.push_back(shared ? table[i % setup.pages()] : unused.back());
      if (!shared) unused.pop_back();
    }
    return table;
  }

  template <typename Function>
  static void for_each_row(const Pass& pass, const Function& function) {
    for (int member = 0; member < std::ssize(pass.sequences); ++member) {
      const SequenceRows& sequence = pass.sequences[member];
      for (int i = 0; i < sequence.rows; ++i) function(member * pass.width + i, sequence.slot, sequence.position + i);
    }
  }

  [[nodiscard]] int token_index(int slot, int position, int draft) const {
    return (position + (setup_.shared_pages > 0 ? 0 : 59 * slot) + 211 * draft) % kTokens;
  }

  void launch(const Pass& pass, const Partials& projected, const HalfBuffer& out) {
    std::vector<SequenceRows> shifted = pass.sequences;
    for (SequenceRows& sequence : shifted) sequence.rope_offset = setup_.offset_at(sequence.slot, sequence.position);
    Matrix<int> places(static_cast<int>(shifted.size()) * pass.width, kRopeAxes);
    for_each_row(pass, [&](int row, int slot, int index) {
      for (int axis = 0; axis < kRopeAxes; ++axis) places[row][axis] = setup_.rotary_position(slot, index, axis);
    });
    const Buffer<SequenceRows> sequences(shifted);
    const Buffer<int> rope_positions(places.values);
    const Batch batch{sequences.data(), static_cast<int>(shifted.size()), pass.width, pass.prefill,
                      setup_.pictures ? rope_positions.data() : nullptr};
    const Buffer<std::byte> scratch(
        backend().attention_scratch_bytes(setup_.query_heads, setup_.kv_heads, batch.rows()));
    backend().attention({projected,
                         setup_.query_heads,
                         setup_.kv_heads,
                         query_norm_.data(),
                         key_norm_.data(),
                         kEpsilon,
                         inputs_.rope,
                         {setup_.type, pool_.data(), table_.data(), setup_.pages()},
                         batch,
                         setup_.first_key,
                         scratch.data(),
                         out.view(),
                         pass.prefill ? pass.sequences.front().position : -1,
                         pass.store_only});
    scratch.check_guards("scratch");
  }

  /// Samples the heads of each row, where all would take too long.
  void compare(const Pass& pass, const Matrix<float>& projected, const Matrix<Half>& out) const {
    double reads = 0;
    for_each_row(pass, [&](int, int, int position) { reads += setup_.query_heads * (position + 1.0); });
    const double budget = setup_.capacity > 1000 ? 400'000 : 40'000;
    const int step = reads <= budget ? 1 : 6 * static_cast<int>(reads / budget / 6) + 5;  // Coprime to the heads.
    Comparison comparison("out", tolerance());
    for_each_row(pass, [&](int row, int slot, int position) {
      for (int head = 0; head < setup_.query_heads; ++head) {
        const int from_end = (out.rows - row) * setup_.query_heads - head - 1;
        if (from_end % step == 0) oracle_.compare(comparison, slot, position, projected[row], out, row, head);
      }
    });
  }

  /// A GPU rounds queries and probabilities to FP16, and errors in scores grow with the scores. A quantized key may
  /// also get a code next to the oracle's, which in 4 bits is far from it.
  [[nodiscard]] Tolerance tolerance() const {
    const double sharpness = setup_.gain * setup_.gain;
    if (setup_.type == KvType::kRk4V4) return {6e-3 * sharpness, 0.15 * sharpness};
    return {(on_gpu() ? 1.5e-3 : 5e-4) * sharpness, (setup_.type == KvType::kF16 ? 8e-3 : 2e-2) * sharpness};
  }

  Setup setup_;
  Inputs inputs_;
  Oracle oracle_;
  Buffer<float> query_norm_;
  Buffer<float> key_norm_;
  Buffer<int> table_;
  Buffer<std::byte> pool_;
};

void check_prefills(Cases& cases, const Setup& setup) {
  Layer layer(setup);
  layer.check(cases, prefill(1, setup.first_key, 200));
  layer.check(cases, prefill(1, setup.first_key + 200, 65));
  int position = setup.first_key;
  for (const int rows : {1, 7, 24, 1, 31, 64, 127, 2, 41}) {  // Cuts at 32, 33, 64, 128, 255 and 257.
    layer.check(cases, prefill(6, position, rows));
    position += rows;
  }
}

void check_rounds(Cases& cases, const Setup& setup) {
  Layer layer(setup);
  std::vector<int> positions = {setup.first_key, 27, 60, 123, 250, 255, 63, 185};
  for (int slot = 0; slot < kMaxSlots; ++slot) layer.fill(slot, positions[slot]);
  Random random(5);
  int draft = 0;
  for (const auto [count, width] :
       {RoundShape{8, 1}, {8, 1}, {8, 4}, {8, 8}, {1, 1}, {1, 16}, {4, 16}, {3, 5}, {5, 9}, {2, 2}}) {
    Pass pass{{}, width, false, ++draft};
    for (const int slot : random.permutation(kMaxSlots)) {
      if (std::ssize(pass.sequences) == count) break;
      const int rows = pass.sequences.size() % 2 == 0 || width == 1 ? width : random.below(width);
      pass.sequences.push_back({slot, positions[slot], rows});
      positions[slot] += std::min(rows, random.between(1, 4));  // The other rows stay behind in the pages.
    }
    layer.check(cases, pass);
  }
  layer.check(cases, {{{0, positions[0], 3}, {0, 0, 0}, {4, positions[4], 0}, {5, positions[5], 1}}, 3});
  layer.check(cases, {{{0, positions[0] + 3, 1}, {4, positions[4], 1}}, 1});
}

/// Runs rounds of every shape across `boundary`, and compares them with single steps.
void check_same_bits(Cases& cases, Setup setup, int boundary) {
  const int start = boundary - kPageTokens;
  const int end = boundary + kMaxSequenceRows;
  setup.capacity = end;
  setup.shared_pages = start / kPageTokens;
  cases.run(text(setup.describe(), ", around ", boundary), [&] {
    Layer layer(setup);
    layer.fill(0, start);
    std::vector<Matrix<Half>> steps;
    for (int position = start; position < end; ++position) steps.push_back(layer.run({{{0, position, 1}}, 1}));
    const auto check = [&](const Pass& pass) {
      const Matrix<Half> out = layer.run(pass);
      for (int row = 0; row < out.rows; ++row) {
        const SequenceRows& sequence = pass.sequences[row / pass.width];
        if (row % pass.width >= sequence.rows) continue;
        const int position = sequence.position + row % pass.width;
        const std::string what = text(pass.sequences.size(), " x ", pass.width, " rows, row ", row, " at ", position);
        if (!expect_same_bits(what, out.row(row), steps[position - start].row(0))) return;
      }
    };
    for (int position = start; position < end; position += 8) {
      Pass pass{{}, 8};
      for (int slot = 1; slot < kMaxSlots; ++slot) pass.sequences.push_back({slot, position, 8});
      check(pass);
    }
    Random random(6);
    for (const auto [count, width] : all_round_shapes()) {
      Pass pass{{{0, boundary - width / 2, width}}, width};
      for (int slot = 1; slot < count; ++slot) {
        pass.sequences.push_back({slot, random.between(start, end - width), random.between(0, width)});
      }
      check(pass);
    }
  });
}

TEST_CASE("attention: prefills") {
  Cases cases;
  for (const KvType type : kKvTypes) {
    check_prefills(cases, {2, 1, type});
    if (on_gpu() || type == KvType::kInt8) check_prefills(cases, {8, 2, type});
    check_prefills(cases, {.query_heads = 6, .kv_heads = 1, .type = type, .first_key = 1});
  }
}

TEST_CASE("attention: rounds with padding and rejected drafts") {
  Cases cases;
  for (const KvType type : kKvTypes) {
    check_rounds(cases, {4, 2, type});
    if (on_gpu() || type == KvType::kInt8) check_rounds(cases, {4, 1, type});
    check_rounds(cases, {.query_heads = 6, .kv_heads = 1, .type = type, .first_key = 1});
  }
}

TEST_CASE("attention: rotary offsets up to a million, YaRN, and positions in pictures") {
  Cases cases;
  for (const Setup& setup :
       {Setup{.query_heads = 2, .kv_heads = 1, .type = KvType::kF16, .rope_offset = -50},
        {.query_heads = 2, .kv_heads = 1, .type = KvType::kF16, .rope_offset = 1'048'000, .yarn_factor = 4},
        {.query_heads = 4, .kv_heads = 2, .type = KvType::kInt8, .rope_offset = 9, .pictures = true}}) {
    Layer layer(setup);
    for (const int slot : {0, 1}) layer.check(cases, prefill(slot, 0, kJump));
    layer.check(cases, prefill(0, kJump, 70));
    layer.check(cases, {{{1, kJump, 5}, {0, kJump + 70, 3}}, 5});
  }
}

TEST_CASE("rope: YaRN slows the pairs from 15 on, and a factor of 1 is plain RoPE") {
  const Rope plain = plain_rope(1e7F);
  const Rope yarn = yarn_rope(1e7F, 262144, 4);
  CHECK(yarn_rope(1e7F, 262144, 1).frequencies == plain.frequencies);
  CHECK(yarn_rope(1e7F, 262144, 1).magnitude == 1);
  CHECK(yarn.magnitude == doctest::Approx(1.138629));
  for (const auto& [pair, share] :
       {std::pair{0, 1.0}, {14, 1.0}, {15, 0.90625}, {21, 0.34375}, {22, 0.25}, {31, 0.25}}) {
    CHECK(yarn.frequencies[pair] / plain.frequencies[pair] == doctest::Approx(share));
  }
}

TEST_CASE("mean_keys: a page's content, whatever its type") {
  Cases cases;
  for (const KvType type : kKvTypes) {
    const Setup setup{.query_heads = 2, .kv_heads = 2, .type = type};
    cases.run(setup.describe(), [&] {
      Layer layer(setup);
      layer.fill(3, 200);
      const double error = type == KvType::kF16 ? 1e-3 : type == KvType::kRk4V4 ? 0.13 : 0.01;
      layer.check_mean_keys(3, {2, 0, 1}, {error, 5 * error});
    });
  }
}

TEST_CASE("sum_queries: adds some rows of each group of heads") {
  Cases().run("rows 3 to 72", [] {
    const Setup setup{6, 2, KvType::kF16};
    const Inputs inputs(setup);
    const PlanesBuffer projected(inputs.tokens.slice(0, 80), 2);
    const Buffer<float> norm(inputs.query_norm);
    const Buffer<float> sums(std::vector<float>(std::size_t{2} * kContentDims, 10));
    backend().sum_queries({projected.view(), 6, 2, norm.data(), kEpsilon, 3, 70, sums.data()});
    std::vector<double> expected(std::size_t{2} * kContentDims, 10);
    for (int row = 3; row < 73; ++row) {
      for (int head = 0; head < 6; ++head) {
        const Head query = normalized(inputs.tokens[row] + 2 * head * kHeadDim, inputs.query_norm);
        for (int dim = 0; dim < kContentDims; ++dim) expected[head / 3 * kContentDims + dim] += query[kRotaryDim + dim];
      }
    }
    const std::vector<float> actual = sums.read("sums");
    Comparison comparison("sums", {1e-4, 1e-3});
    for (int i = 0; i < std::ssize(actual); ++i) comparison.add(0, i, actual[i], expected[i]);
  });
}

TEST_CASE("attention: scores whose exponentials exceed FP32") {
  Cases cases;
  for (const KvType type : kKvTypes) {
    Layer layer({.query_heads = 6, .kv_heads = 1, .type = type, .gain = 6});
    layer.check(cases, prefill(0, 0, 300));
    layer.check(cases, {{{0, 300, 5}}, 5});
  }
}

TEST_CASE("attention: values saturate and are counted, and their sums may exceed FP16") {
  Cases cases;
  for (const bool is_prefill : {true, false}) {
    cases.run(is_prefill ? "prefill" : "round", [&] {
      const Setup setup{.query_heads = 2, .kv_heads = 1, .type = KvType::kF16, .gain = 0.25F};
      Layer layer(setup);
      const Pass pass{{{0, 0, 16}}, 16, is_prefill};
      Matrix<float> projected = layer.gather(pass);
      for (int row = 0; row < 16; ++row) {
        projected[row][setup.value_column(0) + 9] = -1e5F;
        projected[row][kHeadDim + 9] = projected[row][3 * kHeadDim + 9] = 0;  // Gates of one half.
      }
      const ExpectSaturations saturations(16);
      const Matrix<Half> out = layer.run(pass, projected, 1);
      Comparison comparison("out", {2e-3, 2e-3});
      for (int row = 0; row < 16; ++row) comparison.add(row, 9, to_float(out[row][9]), -32752, 32752);
    });
  }
}

TEST_CASE("attention: a row's bits do not depend on the batch") {
  Cases cases;
  for (const KvType type : kKvTypes) check_same_bits(cases, {4, 1, type}, 256);
}

TEST_CASE("attention: bits do not depend on the threads" * doctest::skip(on_gpu())) {
  const auto run = [](int threads) {
    const CpuThreads use(threads);
    return Layer({4, 2, KvType::kInt8}).run(prefill(0, 0, 200)).values;
  };
  Cases().run("prefill", [&] { expect_same_bits<Half>("out", run(5), run(1)); });
}

TEST_SUITE("large") {
  TEST_CASE("attention: the 27B's heads") {
    Cases cases;
    for (const KvType type : kKvTypes) {
      if (!on_gpu() && type > KvType::kInt8) continue;  // The CPU's tiles do not depend on the type.
      check_prefills(cases, {12, 2, type});
      check_rounds(cases, {12, 2, type});
    }
    check_prefills(cases, {24, 4, KvType::kInt8});
    check_rounds(cases, {24, 4, KvType::kInt8});
  }

  TEST_CASE("attention: long sequences" * doctest::skip(!on_gpu())) {
    Cases cases;
    for (const KvType type : kKvTypes) {
      Layer layer({.query_heads = 12, .kv_heads = 2, .type = type, .capacity = 17'300});
      layer.check(cases, prefill(2, 0, 2100));
      layer.fill(1, 8445);
      layer.check(cases, {{{1, 8445, 5}}, 5});
      layer.fill(0, 17'000);
      layer.check(cases, prefill(0, 17'000, 200));
      layer.check(cases, {{{0, 17'200, 1}}, 1});
      layer.check(cases, {{{3, 0, 2}, {1, 8450, 16}, {2, 2100, 7}, {0, 17'201, 16}}, 16});
    }
  }

  TEST_CASE("attention: prefills after a long prefix, by GEMMs" * doctest::skip(!on_gpu())) {
    Cases cases;
    for (const Setup& setup :
         {Setup{.query_heads = 12, .kv_heads = 2, .type = KvType::kInt8, .capacity = 12'000},
          {.query_heads = 6, .kv_heads = 1, .type = KvType::kF16, .capacity = 12'000, .first_key = 1},
          {.query_heads = 4, .kv_heads = 2, .type = KvType::kRk8V4, .capacity = 12'000, .gain = 6}}) {
      Layer layer(setup);
      layer.fill(0, 2500);
      int position = 2500;
      for (const int rows : {257, 4096, 1339, 2049, 513}) {
        layer.check(cases, prefill(0, position, rows));
        position += rows;
      }
    }
  }

  TEST_CASE("attention: sums that are saved on the way through a long prefix" * doctest::skip(!on_gpu())) {
    const AvoidRoute avoid("GEMM attention");
    Cases cases;
    for (const KvType type : {KvType::kInt8, KvType::kF16}) {
      Layer layer({.query_heads = 12, .kv_heads = 2, .type = type, .capacity = 17'300});
      layer.fill(0, 15'000);
      layer.check(cases, prefill(0, 15'000, 2100));  // So many rows get one split.
    }
  }

  TEST_CASE("attention: a row's bits with the 27B's heads" * doctest::skip(!on_gpu())) {
    Cases cases;
    for (const KvType type : kKvTypes) {
      for (const int boundary : {256, 8448}) check_same_bits(cases, {12, 2, type}, boundary);
    }
    check_same_bits(cases, {12, 2, KvType::kInt8}, 16'896);
  }
}

}  // namespace
}  // namespace tandem::kernels::test::attention
