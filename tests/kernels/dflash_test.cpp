// The ops whose edges a whole drafter seldom reaches. tests/e2e/test_dflash_reference.py holds that to its makers'
// code.
#include "kernels/dflash.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>

#include "kernels/sampling_math.hpp"
#include "tests/kernels/support/device.hpp"

namespace tandem::kernels::test {
namespace {

constexpr int kDims = kDflashHeadDim;

/// One slot's rings of one layer, with random contents.
struct HostRings {
  HostRings(int kv_heads, int window, int first_position)
      : layout{.layers = 1, .kv_heads = kv_heads, .window = window} {
    memory.resize(layout.slot_bytes() / sizeof(RingHeader));
    layout.data = reinterpret_cast<std::byte*>(memory.data());
    Random random(window);
    auto* values = reinterpret_cast<Half*>(layout.ring(0, 0, 0));
    std::generate_n(values, 2 * kDims * kv_heads * layout.places(), [&] { return to_half(random.normal()); });
    layout.header(0)->first_position = first_position;
  }

  /// For a query at `position`, in a block that ends before `end`.
  [[nodiscard]] std::vector<double> attend(const float* query, int kv_head, int position, int end) const {
    std::vector<double> sums(kDims);
    double total = 0;
    const int first = std::max(layout.header(0)->first_position, position - layout.window + 1);
    for (int key = first; key < std::min(end, position + layout.window); ++key) {
      RingSpan& span = layout.ring(0, 0, kv_head)[key % layout.places() / kRingSpanKeys];
      double score = 0;
      for (int i = 0; i < kDims; ++i) score += rounded_to_half(query[i]) * to_float(span.key(key % kRingSpanKeys, i));
      const double weight = std::exp(score / std::sqrt(kDims));
      for (int i = 0; i < kDims; ++i) sums[i] += weight * to_float(span.value(key % kRingSpanKeys, i));
      total += weight;
    }
    for (double& sum : sums) sum /= total;
    return sums;
  }

  Rings layout;
  std::vector<RingHeader> memory;
};

void check_attention(int window, int first_position, int group, int width, const std::vector<SequenceRows>& blocks) {
  constexpr int kKvHeads = 2;
  const int heads = group * kKvHeads;
  const int rows = width * static_cast<int>(blocks.size());
  const HostRings host(kKvHeads, window, first_position);
  const Buffer<RingHeader> memory(host.memory);
  const Matrix<float> queries = Random(1).matrix(rows, heads * kDims);
  const HalfBuffer in(queries);
  const HalfBuffer out(rows, heads * kDims);
  const Buffer<SequenceRows> sequences(blocks);
  const Buffer<SpanResult> scratch(std::size_t{1} * rows * heads * host.layout.spans());
  Rings rings = host.layout;
  rings.data = reinterpret_cast<std::byte*>(memory.data());
  backend().make_dflash_ops()->attend(
      {in.view(), heads, {sequences.data(), rows / width, width}, rings, 0, scratch.data(), out.view()});

  const Matrix<Half> actual = out.read("out");
  scratch.check_guards("scratch");
  Comparison comparison("out", {5e-4, 3e-3});
  for (int row = 0; row < rows; ++row) {
    const SequenceRows& block = blocks[row / width];
    for (int head = 0; head < heads; ++head) {
      const std::vector<double> expected = row % width >= block.rows
                                               ? std::vector<double>(kDims)
                                               : host.attend(&queries[row][head * kDims], head / group,
                                                             block.position + row % width, block.position + block.rows);
      for (int i = 0; i < kDims; ++i) comparison.add(row, head, to_float(actual[row][head * kDims + i]), expected[i]);
    }
  }
}

TEST_CASE("dflash: a row attends to the stored positions within its window") {
  Cases cases;
  cases.run("the published window", [] { check_attention(2048, 0, 4, 8, {{0, 1, 8}, {0, 2108, 8}, {0, 900'000, 3}}); });
  cases.run("a ring with no place to spare",
            [] { check_attention(49, 0, 4, 16, {{0, 63, 16}, {0, 7, 0}, {0, 128, 9}}); });
  cases.run("a window shorter than a block", [] { check_attention(5, 0, 3, 13, {{0, 60, 13}}); });
  cases.run("a context that starts late", [] { check_attention(300, 1000, 1, 2, {{0, 1000, 2}, {0, 1250, 2}}); });
}

/// What the model would draw from these candidates of tokens 0 to 15, which are in descending order.
int sample_of(const float* logits, const RowRequest& request) {
  const SamplingSettings& settings = request.settings;
  std::vector<float> odds(settings.top_k);
  for (int i = 0; i < settings.top_k; ++i) odds[i] = relative_odds(logits[i], logits[0], settings);
  std::vector<float> noisy(passing_count(odds.data(), settings.top_k, settings));
  for (int i = 0; i < std::ssize(noisy); ++i) noisy[i] = with_noise(logits[i], i, request);
  return static_cast<int>(std::ranges::max_element(noisy) - noisy.begin());
}

TEST_CASE("dflash: a drafter with the model's logits drafts the model's samples") {
  constexpr int kPlaces = kMaxSelectorCandidates;
  constexpr int kWidth = 7;
  constexpr int kRows = kMaxSlots * kWidth;
  Random random(2);
  Matrix<float> logits = random.matrix(kRows, kPlaces);
  std::vector<int> tokens(logits.values.size());
  for (std::size_t i = 0; i < tokens.size(); ++i) tokens[i] = static_cast<int>(i % kPlaces);
  for (int row = 0; row < kRows; ++row) std::sort(logits[row], logits[row + 1], std::greater());
  std::vector<RowRequest> requests(kMaxRoundRows);
  for (int row = 0; row < kMaxRoundRows; ++row) {
    requests[row].position = row;
    requests[row].settings = {.temperature = random.uniform(0.5F, 2), .top_k = kPlaces, .seed = random.bits()};
    if (row % 4 == 1) requests[row].settings.top_k = 3;
    if (row % 4 == 2) requests[row].settings.top_p = 0.6F;
    if (row % 4 == 3) requests[row].settings.min_p = 0.4F;
  }
  const Buffer<int> candidates(tokens);
  const Buffer<float> candidate_logits(logits.values);
  const Buffer<float> zeros{std::vector<float>(kMaxSelectorRank)};
  const Buffer<SequenceRows> blocks(std::vector<SequenceRows>(kMaxSlots, {.rows = kWidth}));
  const Buffer<RowRequest> round_requests(requests);
  const Buffer<int> round_tokens(kMaxRoundRows);
  backend().make_dflash_ops()->select_drafts({.candidates = {candidates.data(), candidate_logits.data()},
                                              .hidden = {zeros.data(), 0},
                                              .rank = kMaxSelectorRank,
                                              .predecessors = {zeros.data(), 0},
                                              .successors = {zeros.data(), 0},
                                              .batch = {blocks.data(), kMaxSlots, kWidth},
                                              .requests = round_requests.data(),
                                              .round_width = kWidth + 1,
                                              .history = {},
                                              .round_tokens = round_tokens.data()});

  std::vector<int> expected(kMaxRoundRows, -1);  // Anchors and padding keep their poison.
  for (int row = 0; row < kRows; ++row) {
    const int at = row + row / kWidth;
    if (row % kWidth > 0) expected[at] = sample_of(logits[row], requests[at - 1]);
  }
  Cases().run("drafts", [&] { CHECK(round_tokens.read("tokens") == expected); });
  CHECK(std::ranges::count(expected, 0) < kRows * 2 / 3);
}

}  // namespace
}  // namespace tandem::kernels::test
