#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "tests/kernels/sampling_oracle.hpp"

namespace tandem::kernels::test::sampling {
namespace {

constexpr Tolerance kLogprobTolerance{5e-5, 1e-4};  ///< Absolute.

const std::vector<SamplingSettings> kModes = {
    {.temperature = 0},
    {.temperature = 0.7F, .top_k = 1},
    {.top_k = 20, .top_p = 0.95F},
    {.temperature = 2, .top_k = kMaxCandidates},
    {.temperature = 1.5F, .top_k = 40, .top_p = 0.5F, .min_p = 0.1F},
    {.top_k = 2, .min_p = 0.9F},
    {},
    {.temperature = 0.25F},
    {.temperature = 3, .top_k = kMaxCandidates + 1},
    {.top_p = 0.9F},
    {.temperature = 0.5F, .top_p = 0.01F},
    {.temperature = 2, .min_p = 0.05F},
    {.temperature = 1.25F, .top_k = 300, .top_p = 0.8F, .min_p = 0.01F},
    {.top_k = 1'000'000},
    {.temperature = 1e-4F, .top_p = 0.999F},
};

struct Result {
  std::vector<float> cutoffs;
  std::vector<RowSample> samples;
  std::vector<int> tokens;
  std::vector<int> round_tokens;

  [[nodiscard]] bool has_bits_of(const Result& other) const {
    return std::ranges::equal(as_bytes(std::span(samples)), as_bytes(std::span(other.samples))) &&
           tokens == other.tokens && round_tokens == other.round_tokens;
  }
};

RowRequest random_request(const Vocabulary& vocabulary, int row, Random& random) {
  RowRequest request{.settings = kModes[row % kModes.size()],
                     .active = row % 17 != 16,
                     .slot = random.below(kMaxSlots),
                     .position = random.below(200'000),
                     .top_logprobs = std::array{0, kMaxTopLogprobs, 1, 5}[row % 4],
                     .target = row % 19 == 18 ? vocabulary.token(random.below(vocabulary.size)) : -1,
                     .recent_first = random.below(kMaxRoundRows - kMaxSequenceRows),
                     .recent_count = random.between(0, kMaxSequenceRows),
                     .store_at = row % 3 == 0 ? kMaxRoundRows - 1 - row : -1};
  SamplingSettings& settings = request.settings;
  if (vocabulary.has_ids && needs_cutoff(settings)) settings = {};
  settings.seed = std::uint64_t{random.bits()} << 32U | random.bits();
  settings.presence_penalty = std::array{0.0F, 1.5F, 0.0F, -0.5F}[random.below(4)];
  settings.frequency_penalty = std::array{0.0F, 0.25F}[random.below(2)];
  settings.repetition_penalty = std::array{1.0F, 1.0F, 2.0F, 0.5F}[random.below(4)];
  request.biased = random.below(3) == 0;
  request.masked = random.below(2) == 0;
  return request;
}

/// Some masks allow so few tokens that the filters leave none of them.
void add_biases_and_masks(Problem& problem, const std::vector<int>& favourites, Random& random) {
  const Vocabulary& vocabulary = problem.vocabulary;
  for (int slot = 0; slot < kMaxSlots; ++slot) {
    for (const int column : favourites) problem.biases[slot][vocabulary.token(column)] = random.between(-4, 4);
    problem.biases[slot][vocabulary.token(random.below(vocabulary.size))] = slot % 4 == 0 ? 100 : -100;
    for (int i = 0; i <= std::array{vocabulary.size, vocabulary.size / 30, 5, 0}[slot / 2]; ++i) {
      const int token = vocabulary.token(random.below(vocabulary.size));
      problem.masks[slot][token / 32] |= 1U << (token % 32);
    }
  }
}

/// A few favourite tokens, the first and the last among them, are both likely and penalized. Logits are multiples of
/// `step`, so a coarse one makes ties.
Problem random_problem(const Vocabulary& vocabulary, int rows, float step, int seed) {
  Random random(seed);
  Problem problem{
      vocabulary, random.matrix(rows, vocabulary.size), {}, {kMaxSlots, vocabulary.token(vocabulary.size)}, {}};
  std::vector<int> favourites = {0, vocabulary.size - 1};
  while (favourites.size() < 12) favourites.push_back(random.below(vocabulary.size));
  for (int row = 0; row < rows; ++row) {
    problem.requests.push_back(random_request(vocabulary, row, random));
    for (const int column : favourites) problem.logits[row][column] = random.uniform(2, 4);
    const float offset = std::array{0.0F, 100.0F, -120.0F}[random.below(3)];  // Beyond exp() in FP32.
    for (float& logit : std::span(problem.logits[row], vocabulary.size)) {
      logit = static_cast<float>(static_cast<int>(3 * logit / step)) * step + offset;
    }
  }
  for (int slot = 0; slot < kMaxSlots; ++slot) {
    for (const int column : favourites)
      problem.counts[slot][vocabulary.token(column)] = random.below(2) * random.below(5);
  }
  while (problem.recent.size() < kMaxRoundRows)
    problem.recent.push_back(vocabulary.token(favourites[random.below(12)]));
  add_biases_and_masks(problem, favourites, random);
  return problem;
}

/// [rank][row][stride], with NaN for padding.
std::vector<float> shard_logits(const Problem& problem, int stride) {
  const Vocabulary& vocabulary = problem.vocabulary;
  const int rows = problem.logits.rows;
  Matrix<float> shards(vocabulary.ranks * rows, stride, NAN);
  for (int rank = 0; rank < vocabulary.ranks && vocabulary.count(rank) > 0; ++rank) {
    for (int row = 0; row < rows; ++row) {
      std::copy_n(problem.logits[row] + rank * vocabulary.rank_tokens, vocabulary.count(rank),
                  shards[rank * rows + row]);
    }
  }
  return std::move(shards.values);
}

/// Plays every rank's part in turn. A lone rank also samples in one op, which must give the same bits.
Result run(const Problem& problem) {
  const Vocabulary& vocabulary = problem.vocabulary;
  const int rows = problem.logits.rows;
  const int stride = product_stride(vocabulary.rank_tokens);
  const std::vector<float> shards = shard_logits(problem, stride);
  const Buffer<RowRequest> requests(problem.requests);
  const Buffer<int> counts(problem.counts.values);
  const Buffer<int> recent(problem.recent);
  const Buffer<float> biases(problem.biases.values);
  const Buffer<std::uint32_t> masks(problem.masks.values);
  const History history{counts.data(), problem.counts.columns, recent.data(),
                        biases.data(), masks.data(),           problem.masks.columns};

  const Buffer<float> cutoffs(rows);
  if (!vocabulary.has_ids) {
    const Buffer<float> gathered(shards);
    backend().find_cutoffs({gathered.data(), stride, vocabulary.rank_tokens, vocabulary.size, requests.data(), rows,
                            history, cutoffs.data()});
    gathered.check_guards("gathered logits");
  }

  const auto draw = [&](const auto& launch) {
    const Buffer<RowSample> samples(rows);
    const Buffer<int> tokens(rows);
    const Buffer<int> round_tokens(kMaxRoundRows);
    launch(Pick{nullptr, vocabulary.ranks, requests.data(), rows, samples.data(), tokens.data(), round_tokens.data()});
    return Result{cutoffs.read("cutoffs"), samples.read("samples"), tokens.read("tokens"),
                  round_tokens.read("round tokens")};
  };

  const Buffer<float> logits(shards);
  const Buffer<RowSummary> scratch(std::size_t(rows) * kMaxSummarySlices);
  const Buffer<RowSummary> summaries(std::size_t(vocabulary.ranks) * rows);
  std::optional<Result> fused;
  for (int rank = 0; rank < vocabulary.ranks; ++rank) {
    const int first = rank * vocabulary.rank_tokens;
    std::vector<int> ids(vocabulary.count(rank));
    for (int i = 0; i < std::ssize(ids); ++i) ids[i] = vocabulary.token(first + i);
    const Buffer<int> id_list(ids);
    const Summarize own{{logits.data() + std::ptrdiff_t{rank} * rows * stride, stride},
                        {vocabulary.count(rank), first, vocabulary.has_ids ? id_list.data() : nullptr},
                        requests.data(),
                        rows,
                        history,
                        cutoffs.data(),
                        scratch.data(),
                        summaries.data() + rank * rows};
    if (vocabulary.ranks == 1) fused = draw([&](const Pick& op) { backend().sample(own, op); });
    backend().summarize(own);
    scratch.check_guards("scratch");
  }
  summaries.check_guards("summaries");

  Result result = draw([&](Pick op) {
    op.summaries = summaries.data();
    backend().pick(op);
  });
  if (fused && !fused->has_bits_of(result)) report("sample() differs from summarize() and pick()");
  return result;
}

void check_row(const Problem& problem, const Result& result, int row, Comparison& logprobs) {
  const RowRequest& request = problem.requests[row];
  const RowSample& sample = result.samples[row];
  const bool has_cutoff = request.active && needs_cutoff(request.settings);
  if (!has_cutoff && !is_poison(&result.cutoffs[row])) report(text("row ", row, " needs no cutoff, but got one"));
  if (!request.active) {
    if (!is_poison(&sample) || !is_poison(&result.tokens[row])) report(text("inactive row ", row, " was written"));
    return;
  }
  if (result.tokens[row] != std::max(sample.token, 0)) report(text("tokens[", row, "] is ", result.tokens[row]));
  if (!std::ranges::all_of(problem.logits.row(row), [](float logit) { return std::isfinite(logit); })) {
    if (sample.token != -1) report(text("row ", row, " is not finite, but gave token ", sample.token));
    return;
  }
  const RowOracle oracle(problem, row);
  if (has_cutoff && request.target < 0) oracle.check_cutoff(result.cutoffs[row]);
  if (oracle.check_token(sample.token)) oracle.check_logprobs(sample, logprobs);
}

void check(const Problem& problem) {
  const Result result = run(problem);
  Comparison logprobs("logprobs", kLogprobTolerance);
  std::vector<int> round_tokens(kMaxRoundRows, -1);
  for (int row = 0; row < problem.logits.rows; ++row) {
    check_row(problem, result, row, logprobs);
    const RowRequest& request = problem.requests[row];
    if (request.active && request.store_at >= 0) round_tokens[request.store_at] = result.tokens[row];
  }
  expect_same_bits<int>("round tokens", result.round_tokens, round_tokens);
}

void check_vocabulary(Cases& cases, const Vocabulary& vocabulary, int rows, float step) {
  cases.run(text(vocabulary.describe(), ", T ", rows, ", logits in steps of ", step),
            [&] { check(random_problem(vocabulary, rows, step, vocabulary.size + rows)); });
}

void check_same_bits(Cases& cases, const Vocabulary& vocabulary, const std::vector<int>& row_counts) {
  cases.run(vocabulary.describe(), [&] {
    const Problem problem = random_problem(vocabulary, kMaxRoundRows, 0x1p-12F, 1);
    const Result all = run(problem);
    for (const int rows : row_counts) {
      const Result part = run(problem.last_rows(rows));
      expect_same_bits<int>(text("tokens at T ", rows), part.tokens, std::span(all.tokens).last(rows));
      Comparison logprobs(text("logprobs at T ", rows), kExact);
      for (int row = 0; row < rows; ++row) {
        const int original = kMaxRoundRows - rows + row;
        if (problem.requests[original].active)
          logprobs.add(row, 0, part.samples[row].logprob, all.samples[original].logprob);
      }
    }
  });
}

/// Pearson's test. With up to 11 degrees of freedom, a fair sampler exceeds 50 less than once in a million seeds.
void check_distribution(const SamplingSettings& settings) {
  constexpr int kRounds = 60;
  const std::vector<float> logits = {0.5F, -1, 2, 1.25F, 0, -0.5F, 1, 1.75F, -2, 0.25F, 1.5F, -0.25F};
  Problem problem{{12, 2, 8}, {kMaxRoundRows, 12}, {}, {1, 12}, {0}};
  for (int row = 0; row < kMaxRoundRows; ++row) {
    std::ranges::copy(logits, problem.logits[row]);
    problem.requests.push_back({.settings = settings, .active = true});
    problem.requests.back().settings.seed = row;
  }
  std::vector<double> drawn(logits.size());
  for (int position = 0; position < kRounds; ++position) {
    for (RowRequest& request : problem.requests) request.position = position;
    for (const int token : run(problem).tokens) ++drawn.at(token);
  }

  const RowOracle oracle(problem, 0);
  double total = 0;
  for (const Scored& entry : oracle.passing(0)) total += oracle.odds(entry);
  double chi_squared = 0;
  double strays = kRounds * kMaxRoundRows;
  for (const Scored& entry : oracle.passing(0)) {
    const double expected = kRounds * kMaxRoundRows * oracle.odds(entry) / total;
    chi_squared += std::pow(drawn[entry.token] - expected, 2) / expected;
    strays -= drawn[entry.token];
  }
  if (chi_squared > 50 || strays > 0)
    oracle.fail(text("chi-squared ", chi_squared, ", ", strays, " filtered tokens drawn"));
}

TEST_CASE("sampling: every mode, with penalties, biases, masks, targets and top logprobs") {
  Cases cases;
  for (const Vocabulary& vocabulary :
       {Vocabulary{1000, 1, 1000}, {1001, 2, 512}, {4097, 1, 4100}, {9000, 2, 4601}, {3000, 4, 768}}) {
    check_vocabulary(cases, vocabulary, kMaxRoundRows, 0x1p-12F);
    check_vocabulary(cases, vocabulary, 1, 0x1p-12F);
  }
}

TEST_CASE("sampling: ties") {
  Cases cases;
  for (const float step : {0.25F, 2.0F, 64.0F}) check_vocabulary(cases, {8500, 2, 4256}, 30, step);
}

TEST_CASE("sampling: the best tokens may lie together, or in stripes that few threads read") {
  Cases cases;
  for (const int stripe : {8, 152, 504}) {
    for (const int period : {512, 9000}) {
      cases.run(text(stripe, " of every ", period, " are high"), [&] {
        Problem problem = random_problem({9000, 1, 9000}, 30, 0x1p-12F, stripe);
        for (int row = 0; row < problem.logits.rows; ++row) {
          for (int column = 0; column < 9000; ++column)
            problem.logits[row][column] += column % period < stripe ? 32 : 0;
        }
        check(problem);
      });
    }
  }
}

TEST_CASE("sampling: a short list puts the real tokens ahead of a tail's vacant places, which are all alike") {
  constexpr int kColumns = kSummarySlice + 2000;
  std::vector<int> ids(kColumns, kVacantToken);
  std::vector<float> values(kColumns, kVacantLogit);
  for (const int token : {1, 2, 3}) {
    ids[token * 1500] = token;
    values[token * 1500] = static_cast<float>(-token);
  }
  const Buffer<int> id_list(ids);
  const Buffer<float> logits(values);
  const Buffer<RowRequest> requests(std::vector<RowRequest>{{.settings = {.top_k = 16}, .active = true}});
  const Buffer<RowSummary> scratch(kMaxSummarySlices);
  const Buffer<RowSummary> summaries(1);
  backend().summarize({{logits.data(), kColumns},
                       {kColumns, 0, id_list.data()},
                       requests.data(),
                       1,
                       {},
                       nullptr,
                       scratch.data(),
                       summaries.data()});
  const RowSummary summary = summaries.read("summaries").front();
  for (int i = 0; i < 16; ++i) {
    CHECK(summary.candidates[i].token == (i < 3 ? i + 1 : kVacantToken));
    CHECK(summary.candidates[i].logit == (i < 3 ? static_cast<float>(-1 - i) : kVacantLogit));
  }
}

TEST_CASE("sampling: few tokens, a rank without any, and id lists") {
  Cases cases;
  for (const Vocabulary& vocabulary :
       {Vocabulary{1, 1, 8}, {13, 2, 8}, {300, 2, 304}, {5000, 1, 5000, true}, {700, 2, 400, true}}) {
    check_vocabulary(cases, vocabulary, kMaxRoundRows, 0x1p-6F);
  }
}

TEST_CASE("sampling: a logit that is not finite fails its row alone") {
  Cases cases;
  for (const float bad : {NAN, INFINITY, -INFINITY}) {
    for (const bool whole_row : {false, true}) {
      cases.run(text(bad, whole_row ? " everywhere" : " once", " in the even rows"), [&] {
        Problem problem = random_problem({9000, 2, 4504}, 40, 0x1p-12F, 1);
        for (int row = 0; row < problem.logits.rows; row += 2) {
          std::fill_n(problem.logits[row] + (whole_row ? 0 : row * 233), whole_row ? 9000 : 1, bad);
        }
        check(problem);
      });
    }
  }
}

TEST_CASE("sampling: tokens are drawn with the right odds") {
  Cases cases;
  cases.run("unfiltered", [] { check_distribution({.temperature = 1.5F}); });
  cases.run("short list", [] { check_distribution({.temperature = 0.7F, .top_k = 8, .top_p = 0.9F}); });
  cases.run("cutoff", [] { check_distribution({.top_p = 0.95F, .min_p = 0.15F}); });
}

TEST_CASE("sampling: a mask changes no draw that it allows, so drafts need none") {
  Cases().run("64 rows", [] {
    Problem problem = random_problem({1000, 2, 504}, kMaxRoundRows, 0x1p-3F, 2);
    for (RowRequest& request : problem.requests) request.slot %= 2, request.masked = false;
    const std::vector<int> free = run(problem).tokens;
    for (RowRequest& request : problem.requests) request.masked = true;
    const std::vector<int> masked = run(problem).tokens;
    int compared = 0;
    for (int row = 0; row < kMaxRoundRows; ++row) {
      if (!problem.requests[row].active || !problem.allows(row, free[row])) continue;
      ++compared;
      if (masked[row] != free[row]) report(text("row ", row, " drew ", masked[row], ", not ", free[row]));
    }
    if (compared < 20) report(text("only ", compared, " draws were allowed"));
  });
}

TEST_CASE("sampling: a head without an allowed token gives none") {
  Cases().run("a draft head", [] {
    Problem problem = random_problem({700, 2, 400, true}, 15, 0x1p-6F, 3);
    std::ranges::fill(problem.masks.values, 0);
    for (RowRequest& request : problem.requests) request.masked = true;
    const Result result = run(problem);
    for (int row = 0; row < 15; ++row) {
      if (result.samples[row].token != -1 || result.tokens[row] != 0) report(text("row ", row, " drew a token"));
    }
  });
}

TEST_CASE("sampling: a row's result does not depend on the other rows") {
  Cases cases;
  check_same_bits(cases, {on_gpu() ? 9000 : 1000, 2, on_gpu() ? 4504 : 504}, [] {
    std::vector<int> counts(kMaxRoundRows - 1);
    std::iota(counts.begin(), counts.end(), 1);
    return counts;
  }());
}

TEST_CASE("count_tokens: counts repeats and skips negative indices") {
  Cases cases;
  for (const int size : {1, 64, 5000}) {
    cases.run(text(size, " indices"), [&] {
      Random random(size);
      std::vector<int> expected = random.permutation(40);
      std::vector<int> indices = {39};
      while (std::ssize(indices) < size) indices.push_back(random.between(-3, 39));
      const Buffer<int> counts(expected);
      const Buffer<int> input(indices);
      backend().count_tokens({counts.data(), input.data(), size});
      for (const int index : indices) {
        if (index >= 0) ++expected[index];
      }
      expect_same_bits<int>("counts", counts.read("counts"), expected);
    });
  }
}

TEST_SUITE("large") {
  TEST_CASE("sampling: the real vocabulary") {
    Cases cases;
    check_vocabulary(cases, {248'077, 2, 124'160}, 20, 0x1p-12F);
    check_vocabulary(cases, {248'077, 1, 248'320}, 15, 0x1p-12F);
  }

  TEST_CASE("sampling: a row's result with the real vocabulary" * doctest::skip(!on_gpu())) {
    Cases cases;
    check_same_bits(cases, {248'077, 2, 124'160}, {1, 8, 17, 33});
  }
}

}  // namespace
}  // namespace tandem::kernels::test::sampling
