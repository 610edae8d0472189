#include "worker/check/self_check.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <thread>

#include "common/error.hpp"
#include "worker/check/attention_cases.hpp"
#include "worker/check/expert_cases.hpp"
#include "worker/check/layer_cases.hpp"

namespace tandem::worker::self_check {
namespace {

using Routes = std::vector<std::string>;

constexpr std::size_t kRunValues = 256;
/// Results near 0 come from weights so small that FP16 holds them coarsely, which harms nothing.
constexpr double kLeastRms = 0.01;
constexpr unsigned kMostReferenceThreads = 4;

struct Outcome {
  double error = 0;
  std::string failure{};  ///< Empty if it passed.
};

Outcome try_case(kernels::Backend& backend, const Case& test, const Values& reference) {
  Outcome outcome;
  try {
    for (const Values& result : test.trials(backend)) {
      outcome.error = std::max(outcome.error, relative_error(result, reference));
    }
  } catch (const Error& error) {
    return {.failure = fmt::format("{} fails: {}", test.op, error.what())};
  }
  if (std::isinf(outcome.error)) {
    outcome.failure = test.op + " gives values that are not finite";
  } else if (outcome.error > kLargestError) {
    outcome.failure = fmt::format("{} differs from the CPU by {:.0f}%", test.op, 100 * outcome.error);
  }
  return outcome;
}

/// More routes to avoid, so that the case passes: one if that is enough, and else all.
std::optional<Routes> find_stand_in(kernels::Backend& backend, const Case& test, const Values& reference,
                                    const Routes& avoided, Routes others) {
  std::erase_if(others, [&](const std::string& route) { return std::ranges::count(avoided, route) > 0; });
  std::vector<Routes> choices;
  for (const std::string& route : others) choices.push_back({route});
  if (others.size() > 1) choices.push_back(others);
  for (const Routes& choice : choices) {
    Routes all = avoided;
    all.insert(all.end(), choice.begin(), choice.end());
    backend.avoid_routes(all);
    if (try_case(backend, test, reference).failure.empty()) return choice;
  }
  return std::nullopt;
}

}  // namespace

double relative_error(const Values& result, const Values& reference) {
  double all_squares = 0;
  for (const double value : reference) all_squares += std::isfinite(value) ? value * value : 0;
  const double least_square = std::max(all_squares / static_cast<double>(reference.size()), kLeastRms * kLeastRms);
  double worst = 0;
  for (std::size_t first = 0; first < result.size(); first += kRunValues) {
    const std::size_t count = std::min(kRunValues, result.size());
    const std::size_t start = std::min(first, result.size() - count);  // The last run overlaps the one before it.
    double errors = 0;
    double squares = 0;
    for (std::size_t i = 0, at = start % reference.size(); i < count;
         ++i, at = at + 1 == reference.size() ? 0 : at + 1) {
      const double expected = reference[at];
      if (!std::isfinite(expected)) continue;
      errors += (result[start + i] - expected) * (result[start + i] - expected);
      squares += expected * expected;
    }
    if (!std::isfinite(errors)) return std::numeric_limits<double>::infinity();
    worst = std::max(worst, errors / std::max(squares, least_square * static_cast<double>(count)));
  }
  return std::sqrt(worst);
}

std::vector<Case> all_cases(const ShardShape& shape, kernels::KvType kv_type, const MatrixSamples& matrices) {
  std::vector<Case> cases = matrices.cases();
  std::ranges::move(attention_cases(shape, kv_type), std::back_inserter(cases));
  std::ranges::move(layer_cases(shape), std::back_inserter(cases));
  if (shape.model.experts.count > 0) cases.push_back(routing_case(shape.model.experts));
  return cases;
}

proto::Checked run(kernels::Backend& backend, const std::vector<Case>& cases, const Routes& avoided_routes) {
  const std::unique_ptr<kernels::Backend> cpu = kernels::make_cpu_backend(
      static_cast<int>(std::clamp(std::thread::hardware_concurrency(), 1U, kMostReferenceThreads)));
  std::vector<Values> references;
  references.reserve(cases.size());
  for (const Case& test : cases) references.push_back(test.reference(*cpu));

  backend.avoid_routes({});
  const Routes optional_routes = backend.optional_routes();
  proto::Checked checked{.avoided_routes = avoided_routes};
  backend.avoid_routes(avoided_routes);
  while (checked.ops < std::ssize(cases)) {
    const Case& test = cases[checked.ops];
    const Outcome outcome = try_case(backend, test, references[checked.ops]);
    if (outcome.failure.empty()) {
      checked.largest_error = std::max(checked.largest_error, outcome.error);
      ++checked.ops;
      continue;
    }
    const std::optional<Routes> more =
        find_stand_in(backend, test, references[checked.ops], checked.avoided_routes, optional_routes);
    if (!more) {
      throw Error(
          fmt::format("the self-check failed: {}. Answers would be wrong, so try another card or driver; "
                      "--self-check off starts anyway",
                      outcome.failure));
    }
    checked.replacements.push_back(
        fmt::format("{}, but passes without {}", outcome.failure, fmt::join(*more, " and ")));
    checked.avoided_routes.insert(checked.avoided_routes.end(), more->begin(), more->end());
    checked.ops = 0;  // The stand-in may change the ops that have passed.
    checked.largest_error = 0;
  }
  return checked;
}

}  // namespace tandem::worker::self_check
