#include "worker/check/expert_cases.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace tandem::worker::self_check {
namespace {

using kernels::ExpertStage;

constexpr ExpertConfig kSampled{.count = 3, .chosen = 2};
constexpr int kOutputs = 256;
/// The rows repeat, so the CPU takes only this many.
constexpr int kRowPeriod = 13;
constexpr int kManyRows = 150;

template <typename T>
std::vector<T> repeat_rows(const std::vector<T>& distinct, int rows) {
  std::vector<T> values(distinct.size() / kRowPeriod * rows);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = distinct[i % distinct.size()];
  return values;
}

kernels::Routing route(kernels::Backend& backend, Workspace& space, const ExpertConfig& experts, int rows) {
  const int stride = kernels::product_stride(experts.count + 1);
  kernels::Routing routing{experts, rows};
  routing.memory = space.zeros<std::byte>(routing.bytes());
  backend.route({{space.copy_of(repeat_rows(noise(std::size_t{kRowPeriod} * stride, 1), rows)), stride}, routing});
  return routing;
}

/// Of kDown, what each row's experts add up to; of kGateUp, the outputs of each row's best expert.
Values multiply_experts(kernels::Backend& backend, const kernels::WeightSource& source, int width, ExpertStage stage,
                        int rows) {
  Workspace space(backend);
  const std::unique_ptr<kernels::Weights> weights = backend.load(source);
  const kernels::Routing routing = route(backend, space, kSampled, rows);
  const std::size_t pairs = routing.pairs();
  std::vector<Half> distinct;
  for (const float value : noise(std::size_t{kRowPeriod} * width, 0)) distinct.push_back(to_half(value));
  const std::vector<Half> plane = repeat_rows(distinct, rows);
  const kernels::ExpertLinear op{.weights = weights.get(),
                                 .stage = stage,
                                 .routing = routing,
                                 .x = space.half_rows(routing.pairs(), width),
                                 .inner = space.half_rows(routing.pairs(), kOutputs / 2),
                                 .sums = space.zeros<float>(pairs * kOutputs),
                                 .mapped = space.zeros<Half>(pairs * weights->columns)};
  for (int pair = 0; pair < routing.pairs(); pair += rows) {
    backend.upload(op.x.row(pair), plane.data(), std::span(plane).size_bytes());
  }
  backend.expert_linear(op);
  return stage == ExpertStage::kDown ? space.take(op.planes(), rows, kOutputs)
                                     : space.take(op.inner, rows, kOutputs / 2);
}

}  // namespace

MatrixShare sample_experts(const MatrixPart& part, const std::vector<kernels::ColumnRun>& runs) {
  MatrixShare sample{kernels::WeightRole::kExperts, {}, runs, kSampled.count + 1};
  for (int id = 0; id < sample.experts; ++id) {
    std::vector<int>& rows = sample.parts.emplace_back(part).rows;
    rows.resize(kOutputs);
    std::rotate(rows.begin(), rows.begin() + id, rows.end());
  }
  return sample;
}

std::vector<Case> expert_cases(const kernels::WeightSource& source, int width, const std::string& weights) {
  std::vector<Case> cases;
  for (const ExpertStage stage : {ExpertStage::kGateUp, ExpertStage::kDown}) {
    const auto run = [=](kernels::Backend& backend, int rows) {
      return multiply_experts(backend, source, width, stage, rows);
    };
    cases.push_back(
        {fmt::format("{}product of experts with {}", stage == ExpertStage::kGateUp ? "gated " : "", weights),
         [run](kernels::Backend& cpu) { return run(cpu, kRowPeriod); },
         [run](kernels::Backend& backend) {
           return std::vector{run(backend, 1), run(backend, kMaxRoundRows), run(backend, kManyRows)};
         }});
  }
  return cases;
}

Case routing_case(const ExpertConfig& experts) {
  return same_on_both("choice of experts", [experts](kernels::Backend& backend) {
    Workspace space(backend);
    const kernels::Routing routing = route(backend, space, experts, kRowPeriod);
    std::vector<int> ids(routing.pairs());
    backend.download(ids.data(), routing.ids(), std::span(ids).size_bytes());
    Values values = space.take(kernels::Partials{routing.weights(), 1}, routing.pairs(), 1);
    // Numbers that are as large as the weights, and unrelated for neighbouring ids.
    const Values marks = noise(experts.count + 1, 2);
    for (const int id : ids) values.push_back(marks[std::clamp(id, 0, experts.count)]);
    return values;
  });
}

}  // namespace tandem::worker::self_check
