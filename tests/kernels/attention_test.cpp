#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "tests/kernels/support/device.hpp"

namespace tandem::kernels::test {
namespace {

constexpr KvType kKvTypes[] = {KvType::kF16, KvType::kInt8};
constexpr int kTokens = 509;  ///< Different inputs. A prime, so that they do not repeat with any tile or page.

using Head = std::array<double, kHeadDim>;
using StoredHead = std::array<float, kHeadDim>;

struct Setup {
  int query_heads;
  int kv_heads;
  KvType type;
  int capacity = 384;  ///< Of a slot, in tokens.
  int first_key = 0;
  float gain = 1.25F;    ///< Of both norms. Its square is the scores' deviation.
  int shared_pages = 0;  ///< If not 0, all slots hold the same tokens, and this many of the same pages.

  [[nodiscard]] int key_column(int head) const { return (2 * query_heads + head) * kHeadDim; }
  [[nodiscard]] int value_column(int head) const { return key_column(kv_heads + head); }
  [[nodiscard]] int pages() const { return ceil_div(capacity, kPageTokens); }

  [[nodiscard]] std::string describe() const {
    return text(query_heads, "/", kv_heads, " heads, ", type == KvType::kF16 ? "f16" : "int8",
                first_key != 0 ? text(", first_key ", first_key) : "");
  }
};

template <typename T>
double int8_step(const T* group) {
  double largest = 0;
  for (int i = 0; i < kKvGroup; ++i) largest = std::max<double>(largest, std::abs(group[i]));
  return rounded_to_half(largest / 127);
}

struct Inputs {
  explicit Inputs(const Setup& setup)
      : tokens(Random(1).matrix(kTokens, setup.value_column(setup.kv_heads), 4)),
        query_norm(Random(2).normals(kHeadDim, setup.gain - 1, 0.2F)),
        key_norm(Random(3).normals(kHeadDim, setup.gain - 1, 0.2F)) {
    for (int token = 0; token < kTokens; ++token) {
      for (int column = setup.value_column(0); column < tokens.columns; column += kKvGroup) {
        avoid_ties(tokens[token] + column);
      }
    }
  }

  /// Moves values that lie halfway between two int8 codes, which a backend may round either way.
  static void avoid_ties(float* group) {
    const double step = int8_step(group);
    for (float& value : std::span(group, kKvGroup)) {
      const double code = std::trunc(value / step);
      if (std::abs(std::abs(value / step - code) - 0.5) < 0.1) value = on_grid(code * step);
    }
  }

  Matrix<float> tokens;
  std::vector<float> query_norm;
  std::vector<float> key_norm;
  Rope rope = plain_rope(1e7F);
};

/// The Sylvester construction: H(2n) = [H(n) H(n); H(n) -H(n)] / sqrt(2).
void hadamard(std::span<double> values) {
  const std::size_t half = values.size() / 2;
  for (std::size_t i = 0; i < half; ++i) {
    const double sum = (values[i] + values[half + i]) * M_SQRT1_2;
    values[half + i] = (values[i] - values[half + i]) * M_SQRT1_2;
    values[i] = sum;
  }
  if (half == 1) return;
  hadamard(values.first(half));
  hadamard(values.last(half));
}

class Oracle {
 public:
  Oracle(const Setup& setup, const Inputs& inputs)
      : setup_(setup), inputs_(inputs), entries_(std::size_t(kMaxSlots) * setup.kv_heads) {}

  void store(int slot, int position, const float* token) {
    for (int head = 0; head < setup_.kv_heads; ++head) {
      Head value;
      std::copy_n(token + setup_.value_column(head), kHeadDim, value.begin());
      std::vector<Entry>& entries = entries_[slot * setup_.kv_heads + head];
      entries.resize(position);
      entries.push_back({stored(turned(token + setup_.key_column(head), inputs_.key_norm, position)), stored(value)});
    }
  }

  void compare(Comparison& comparison, int slot, int position, const float* token, const Matrix<Half>& out, int row,
               int head) const {
    const float* raw_query = token + 2 * head * kHeadDim;
    const Head query = turned(raw_query, inputs_.query_norm, position);
    const auto& entries = entries_[slot * setup_.kv_heads + head / (setup_.query_heads / setup_.kv_heads)];
    Head sums{};
    Head squares{};
    double total = 0;
    for (int index = setup_.first_key; index <= position; ++index) {
      const Entry& entry = entries[index];
      const double weight = std::exp(dot(query.data(), entry.key.data(), kHeadDim) / 16);
      total += weight;
      for (int i = 0; i < kHeadDim; ++i) {
        const double term = weight * entry.value[i];
        sums[i] += term;
        squares[i] += term * term;
      }
    }
    for (int i = 0; i < kHeadDim; ++i) {
      const double gate = sigmoid(raw_query[kHeadDim + i]);
      const double size = std::max({std::abs(sums[i]), std::sqrt(squares[i]), total / 100}) / total;
      const int column = head * kHeadDim + i;
      comparison.add(row, column, to_float(out[row][column]), gate * sums[i] / total, gate * size + 1e-4);
    }
  }

 private:
  struct Entry {
    StoredHead key;
    StoredHead value;
  };

  [[nodiscard]] Head turned(const float* raw, const std::vector<float>& norm, int position) const {
    const double rms = std::sqrt(sum_of_squares(raw, kHeadDim) / kHeadDim + kEpsilon);
    Head head;
    for (int i = 0; i < kHeadDim; ++i) head[i] = raw[i] / rms * (1.0 + norm[i]);
    for (int i = 0; i < kRotaryDim / 2; ++i) {
      const double angle = static_cast<double>(position) * inputs_.rope.frequencies[i];
      const double a = head[i];
      const double b = head[i + kRotaryDim / 2];
      head[i] = a * std::cos(angle) - b * std::sin(angle);
      head[i + kRotaryDim / 2] = b * std::cos(angle) + a * std::sin(angle);
    }
    if (setup_.type == KvType::kInt8) hadamard(head);
    return head;
  }

  [[nodiscard]] StoredHead stored(const Head& head) const {
    StoredHead values;
    if (setup_.type == KvType::kF16) {
      std::ranges::transform(head, values.begin(), rounded_to_half);
      return values;
    }
    for (int first = 0; first < kHeadDim; first += kKvGroup) {
      const double step = int8_step(&head[first]);
      for (int i = first; i < first + kKvGroup; ++i) values[i] = static_cast<float>(std::rint(head[i] / step) * step);
    }
    return values;
  }

  const Setup& setup_;
  const Inputs& inputs_;
  std::vector<std::vector<Entry>> entries_;  ///< [slot, KV head][index].
};

struct Pass {
  std::vector<SequenceRows> sequences;
  int width;
  bool prefill = false;
  int draft = 0;  ///< Passes with different drafts have different tokens at the same position.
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

  /// Prefills a slot up to `end`, from inputs that are uploaded only once.
  void fill(int slot, int end) {
    const PlanesBuffer tokens(inputs_.tokens, 1);
    const HalfBuffer out(kTokens, setup_.query_heads * kHeadDim);
    for (int position = setup_.first_key; position < end;) {
      const int first = token_index(slot, position, 0);
      const int rows = std::min(kTokens - first, end - position);
      launch(prefill(slot, position, rows), tokens.view(first), out);
      position += rows;
    }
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
    const Buffer<SequenceRows> sequences(pass.sequences);
    const Batch batch{sequences.data(), static_cast<int>(pass.sequences.size()), pass.width, pass.prefill};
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
                         out.view()});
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

  /// A GPU rounds queries and probabilities to FP16, and errors in scores grow with the scores. In int8, a key may
  /// also get a code next to the oracle's.
  [[nodiscard]] Tolerance tolerance() const {
    const double sharpness = setup_.gain * setup_.gain;
    return {(on_gpu() ? 1.5e-3 : 5e-4) * sharpness, (setup_.type == KvType::kInt8 ? 2e-2 : 8e-3) * sharpness};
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
    check_prefills(cases, {8, 2, type});
    check_prefills(cases, {.query_heads = 6, .kv_heads = 1, .type = type, .first_key = 1});
  }
}

TEST_CASE("attention: rounds with padding and rejected drafts") {
  Cases cases;
  for (const KvType type : kKvTypes) {
    check_rounds(cases, {4, 2, type});
    check_rounds(cases, {4, 1, type});
    check_rounds(cases, {.query_heads = 6, .kv_heads = 1, .type = type, .first_key = 1});
  }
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

  TEST_CASE("attention: a row's bits with the 27B's heads" * doctest::skip(!on_gpu())) {
    Cases cases;
    for (const KvType type : kKvTypes) {
      for (const int boundary : {256, 8448}) check_same_bits(cases, {12, 2, type}, boundary);
    }
    check_same_bits(cases, {12, 2, KvType::kInt8}, 16'896);
  }
}

}  // namespace
}  // namespace tandem::kernels::test
