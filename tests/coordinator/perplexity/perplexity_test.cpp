#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "coordinator/perplexity/report.hpp"
#include "tests/common/formats/files.hpp"

namespace tandem::perplexity {
namespace {

/// One position, of which the `listed` likeliest tokens are known.
Run run_of(const std::vector<double>& probabilities, std::size_t listed) {
  proto::Sample score{.token = 0, .logprob = static_cast<float>(std::log(probabilities[0])), .top = {}};
  for (const double probability : probabilities) {
    score.top.push_back({static_cast<int>(score.top.size()), static_cast<float>(std::log(probability))});
  }
  std::ranges::stable_sort(score.top, std::greater(), &proto::TokenLogprob::logprob);
  score.top.resize(listed);
  return {"m", {2, 1}, {7, 0}, {score}};
}

double exact_divergence(const std::vector<double>& p, const std::vector<double>& q) {
  double nats = 0;
  for (std::size_t i = 0; i < p.size(); ++i) nats += p[i] * std::log(p[i] / q[i]);
  return nats;
}

TEST_CASE("the divergence is exact for whole distributions, and never more for their likeliest tokens") {
  std::mt19937 random(1);
  const auto draw = [&] {
    std::vector<double> weights(16);
    for (double& weight : weights) weight = std::lognormal_distribution<double>(0, 1.5)(random);
    const double sum = std::reduce(weights.begin(), weights.end());
    for (double& weight : weights) weight /= sum;
    return weights;
  };
  for (int trial = 0; trial < 100; ++trial) {
    const std::vector<double> p = draw();
    const std::vector<double> q = draw();
    CHECK(compare(run_of(p, 16), run_of(q, 16)).divergence.value == doctest::Approx(exact_divergence(p, q)));
    CHECK(compare(run_of(p, 4), run_of(q, 4)).divergence.value <= exact_divergence(p, q) + 1e-5);
    CHECK(compare(run_of(p, 4), run_of(p, 4)).divergence.value == 0);
  }
}

TEST_CASE("runs whose lists share no token still diverge") {
  const Comparison comparison = compare(run_of({0.9, 0.06, 0.02, 0.02}, 2), run_of({0.02, 0.02, 0.9, 0.06}, 2));
  CHECK(comparison.divergence.value > 2);
  CHECK(comparison.same_best == 0);
  CHECK(comparison.ratio.value == doctest::Approx(45));
}

TEST_CASE_FIXTURE(ModelFolder, "a saved run of version 1 keeps opening") {
  const std::string bytes = "TANDEMPL" + bytes_of(std::vector{1, 2, 1, 1}) + "m" + bytes_of(std::vector{2, 7, 0}) +
                            bytes_of(-2.0F) + bytes_of(1) + bytes_of(3) + bytes_of(-0.5F);
  const Run run = load_run(write("run", bytes));
  CHECK(run.model == "m");
  CHECK(run.windows == Windows{2, 1});
  CHECK(run.tokens == std::vector{7, 0});
  CHECK(run.scores == std::vector<proto::Sample>{{0, -2, {{3, -0.5F}}}});

  RunWriter(path() / "copy").save(run);
  CHECK(load_run(path() / "copy").scores == run.scores);
  check_error([&] { return load_run(write("cut", bytes.substr(0, bytes.size() - 1))); }, "truncated");
  check_error([&] { return load_run(write("newer", "TANDEMPL" + bytes_of(2))); }, "version 2");
  check_error([&] { return load_run(write("text", "Hello")); }, "--save");
}

TEST_CASE_FIXTURE(ModelFolder, "a run replaces no other kind of file") {
  check_error([&] { return RunWriter(write("text", "Hello")); }, "is not a saved run");
  check_error([&] { return RunWriter(path() / "absent/run"); }, "No such file");
}

}  // namespace
}  // namespace tandem::perplexity
