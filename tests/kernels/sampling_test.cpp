#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>

#include "kernels/sampling_math.hpp"
#include "tests/kernels/support/device.hpp"

namespace tandem::kernels::test {
namespace {

constexpr Tolerance kLogprobTolerance{5e-5, 1e-4};  ///< Absolute.
constexpr double kSlack = 1e-4;  ///< How near FP32 may come to a threshold or a rival, and fall on the other side.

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

struct Vocabulary {
  int size;
  int ranks;
  int rank_tokens;
  bool has_ids = false;  ///< Column i stands for token 3 i + 1, as in a shortened head.

  [[nodiscard]] int token(int column) const { return has_ids ? 3 * column + 1 : column; }
  [[nodiscard]] int column(int token) const { return has_ids ? token / 3 : token; }
  [[nodiscard]] int count(int rank) const { return std::clamp(size - rank * rank_tokens, 0, rank_tokens); }
  [[nodiscard]] std::string describe() const {
    return text(size, " tokens on ", ranks, " ranks of ", rank_tokens, has_ids ? ", by ids" : "");
  }
};

struct Problem {
  Vocabulary vocabulary;
  Matrix<float> logits;
  std::vector<RowRequest> requests;
  Matrix<int> counts;
  std::vector<int> recent;

  [[nodiscard]] Problem last_rows(int rows) const {
    return {
        vocabulary, logits.slice(logits.rows - rows, rows), {requests.end() - rows, requests.end()}, counts, recent};
  }
};

struct Result {
  std::vector<float> cutoffs;
  std::vector<RowSample> samples;
  std::vector<int> tokens;
  std::vector<int> round_tokens;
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
  return request;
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

/// Plays every rank's part in turn.
Result run(const Problem& problem) {
  const Vocabulary& vocabulary = problem.vocabulary;
  const int rows = problem.logits.rows;
  const int stride = product_stride(vocabulary.rank_tokens);
  const std::vector<float> shards = shard_logits(problem, stride);
  const Buffer<RowRequest> requests(problem.requests);
  const Buffer<int> counts(problem.counts.values);
  const Buffer<int> recent(problem.recent);
  const History history{counts.data(), problem.counts.columns, recent.data()};

  const Buffer<float> cutoffs(rows);
  if (!vocabulary.has_ids) {
    const Buffer<float> gathered(shards);
    backend().find_cutoffs({gathered.data(), stride, vocabulary.rank_tokens, vocabulary.size, requests.data(), rows,
                            history, cutoffs.data()});
    gathered.check_guards("gathered logits");
  }

  const Buffer<float> logits(shards);
  const Buffer<RowSummary> scratch(std::size_t(rows) * kMaxSummarySlices);
  const Buffer<RowSummary> summaries(std::size_t(vocabulary.ranks) * rows);
  for (int rank = 0; rank < vocabulary.ranks; ++rank) {
    const int first = rank * vocabulary.rank_tokens;
    std::vector<int> ids(vocabulary.count(rank));
    for (int i = 0; i < std::ssize(ids); ++i) ids[i] = vocabulary.token(first + i);
    const Buffer<int> id_list(ids);
    const VocabularyPart part{vocabulary.count(rank), first, vocabulary.has_ids ? id_list.data() : nullptr};
    backend().summarize({{logits.data() + std::ptrdiff_t{rank} * rows * stride, stride},
                         part,
                         requests.data(),
                         rows,
                         history,
                         cutoffs.data(),
                         scratch.data(),
                         summaries.data() + rank * rows});
    scratch.check_guards("scratch");
  }
  summaries.check_guards("summaries");

  const Buffer<RowSample> samples(rows);
  const Buffer<int> tokens(rows);
  const Buffer<int> round_tokens(kMaxRoundRows);
  backend().pick(
      {summaries.data(), vocabulary.ranks, requests.data(), rows, samples.data(), tokens.data(), round_tokens.data()});
  return {cutoffs.read("cutoffs"), samples.read("samples"), tokens.read("tokens"), round_tokens.read("round tokens")};
}

struct Scored {
  double score;
  int token;

  bool operator<(const Scored& other) const { return score != other.score ? score > other.score : token < other.token; }
};

class RowOracle {
 public:
  RowOracle(const Problem& problem, int row) : problem_(problem), row_(row), request_(problem.requests[row]) {
    const SamplingSettings& settings = request_.settings;
    std::vector<int> counts(problem.counts[request_.slot], problem.counts[request_.slot + 1]);
    for (int i = 0; i < request_.recent_count; ++i) ++counts[problem.recent[request_.recent_first + i]];
    double total = 0;
    for (int column = 0; column < problem.vocabulary.size; ++column) {
      const double logit = problem.logits[row][column];
      const int token = problem.vocabulary.token(column);
      const double penalty = settings.presence_penalty + double{settings.frequency_penalty} * counts[token];
      raw_.push_back({logit, token});
      ranked_.push_back({counts[token] > 0 ? logit - penalty : logit, token});
      total += std::exp(logit);
    }
    log_total_ = std::log(total);
    sort_best(raw_, kMaxTopLogprobs);
    sort_best(ranked_, needs_cutoff(settings) ? problem.vocabulary.size : kMaxCandidates);
  }

  /// The tokens that pass the filters, with the thresholds widened (1), narrowed (-1) or as they are (0).
  [[nodiscard]] std::span<const Scored> passing(int leeway) const {
    const SamplingSettings& settings = request_.settings;
    const int size = problem_.vocabulary.size;
    if (settings.temperature == 0) return std::span(ranked_).first(1);
    if (settings.top_k == 0 && settings.top_p == 1 && settings.min_p == 0) return ranked_;
    int limit = settings.top_k > 0 ? std::min(settings.top_k, size) : size;
    if (leeway > 0) limit = with_ties(limit);
    double total = 0;
    for (int i = 0; i < limit; ++i) total += odds(ranked_[i]);
    const double wanted = settings.top_p < 1 ? total * (settings.top_p + leeway * kSlack) : INFINITY;
    int count = 1;
    for (double kept = 1; count < limit && kept < wanted; ++count) {
      if (odds(ranked_[count]) < settings.min_p * (1 - leeway * kSlack)) break;
      kept += odds(ranked_[count]);
    }
    return std::span(ranked_).first(with_ties(count));
  }

  [[nodiscard]] double odds(const Scored& entry) const {
    return std::exp((entry.score - ranked_[0].score) / request_.settings.temperature);
  }

  void check_cutoff(float cutoff) const {
    const std::size_t count =
        std::ranges::count_if(ranked_, [&](const Scored& entry) { return entry.score >= cutoff; });
    if (count >= passing(-1).size() && count <= passing(1).size()) return;
    fail(text("the cutoff ", cutoff, " passes ", count, " tokens, not ", passing(0).back().score, " and ",
              passing(0).size()));
  }

  /// Returns whether the token is right.
  [[nodiscard]] bool check_token(int token) const {
    if (request_.target >= 0) return token == request_.target || fail(text("token ", token, " is not the target"));
    Scored best{-INFINITY, 0};
    for (const Scored& entry : passing(-1)) best = std::min(best, {noisy(entry), entry.token});
    const std::span<const Scored> allowed = passing(1);
    const auto chosen = std::ranges::find(allowed, token, &Scored::token);
    if (chosen == allowed.end())
      return fail(text("token ", token, " does not pass the filters; expected ", best.token));
    return noisy(*chosen) >= best.score - kSlack ||
           fail(text("token ", token, " scores ", noisy(*chosen), ", but ", best.token, " scores ", best.score));
  }

  /// Column -1 of the comparison is the token's own.
  void check_logprobs(const RowSample& sample, Comparison& comparison) const {
    comparison.add(row_, -1, sample.logprob,
                   problem_.logits[row_][problem_.vocabulary.column(sample.token)] - log_total_);
    for (int i = 0; i < request_.top_logprobs; ++i) {
      const int token = i < std::ssize(raw_) ? raw_[i].token : kNoToken;
      if (sample.top_tokens[i] != token) fail(text("top token ", i, " is ", sample.top_tokens[i], ", not ", token));
      if (token != kNoToken) comparison.add(row_, i, sample.top_logprobs[i], raw_[i].score - log_total_);
    }
  }

  /// Returns false.
  bool fail(const std::string& problem) const {
    const SamplingSettings& settings = request_.settings;
    report(text("row ", row_, " (temperature ", settings.temperature, ", top-k ", settings.top_k, ", top-p ",
                settings.top_p, ", min-p ", settings.min_p, ", penalties ", settings.presence_penalty, " and ",
                settings.frequency_penalty, ", target ", request_.target, "): ", problem));
    return false;
  }

 private:
  static void sort_best(std::vector<Scored>& entries, int count) {
    const auto end = entries.begin() + std::min<std::ptrdiff_t>(count, std::ssize(entries));
    std::nth_element(entries.begin(), end, entries.end());
    std::sort(entries.begin(), end);
  }

  /// A cutoff lets ties through, where a short list takes the lower ids.
  [[nodiscard]] int with_ties(int count) const {
    if (!needs_cutoff(request_.settings)) return count;
    while (count < std::ssize(ranked_) && ranked_[count].score == ranked_[count - 1].score) ++count;
    return count;
  }

  [[nodiscard]] double noisy(const Scored& entry) const {
    const double noise = gumbel_noise(request_.settings.seed, request_.position, entry.token);
    return entry.score + request_.settings.temperature * noise;
  }

  const Problem& problem_;
  int row_;
  const RowRequest& request_;
  std::vector<Scored> raw_;
  std::vector<Scored> ranked_;  ///< After penalties.
  double log_total_ = 0;
};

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

TEST_CASE("sampling: every mode, with penalties, targets and top logprobs") {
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
}  // namespace tandem::kernels::test
