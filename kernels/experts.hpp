// A mixture of experts: each row passes through the experts that its router chooses, and through the shared one.
// Up to kMaxRoundRows rows, a row's results have the same bits whatever the other rows are, and however many.
#pragma once

#include <cstddef>
#include <cstdint>

#include "common/model/config.hpp"
#include "kernels/linear.hpp"

namespace tandem::kernels {

/// Which experts the rows go to. A *pair* is a row with one of them: pair `choice * rows + row` has the row's best
/// expert at choice 0, and the shared one last. So values by pair are planes, to be added in the order of choice.
struct Routing {
  ExpertConfig experts;
  int rows = 0;
  std::byte* memory = nullptr;  ///< bytes().

  [[nodiscard]] TANDEM_HOST_DEVICE int pairs() const { return (experts.chosen + 1) * rows; }
  /// By pair. The shared expert's is `experts.count`.
  [[nodiscard]] TANDEM_HOST_DEVICE int* ids() const { return reinterpret_cast<int*>(memory); }
  /// By pair: what the expert's output is multiplied by.
  [[nodiscard]] TANDEM_HOST_DEVICE float* weights() const { return reinterpret_cast<float*>(ids() + pairs()); }
  /// For the backend's own lists of each expert's pairs.
  [[nodiscard]] TANDEM_HOST_DEVICE int* lists() const { return ids() + std::ptrdiff_t{2} * pairs(); }

  [[nodiscard]] std::size_t bytes() const {
    return sizeof(int) * (std::size_t{4} * pairs() + std::size_t{kMaxRoundRows + 1} * (experts.count + 1));
  }
};

/// Chooses the experts with the highest logits, and of equal ones the lower id. Their weights are the softmax of those
/// logits alone. The shared expert's is the sigmoid of its own.
struct Route {
  Partials logits;  ///< A column for each expert, then one for the shared expert.
  Routing routing;
  /// If it has sequences, its padding rows are routed as row 0 is, so that they bring in no other experts.
  Batch batch{};
};

/// What becomes of y, the product of a pair's x with its expert's matrix.
enum class ExpertStage : std::uint8_t {
  kGateUp,  ///< The matrix's rows are gate and up in turn: inner = silu(gate) * up.
  kGate,    ///< sums = y.
  kUp,      ///< inner = silu(sums) * y.
  kDown,    ///< sums = weight * y.
};

struct ExpertLinear {
  const Weights* weights = nullptr;  ///< The experts' matrices in the order of their ids, of a multiple of 256 rows.
  ExpertStage stage = ExpertStage::kGateUp;
  Routing routing;
  HalfRows x;              ///< A row for each pair in kDown, and otherwise one for each of the routing's rows.
  HalfRows inner;          ///< By pair.
  float* sums = nullptr;   ///< [pair][output].
  Half* mapped = nullptr;  ///< Scratch of [pair][column], if any expert has an InputMap.

  [[nodiscard]] TANDEM_HOST_DEVICE int x_rows() const {
    return stage == ExpertStage::kDown ? routing.pairs() : routing.rows;
  }
  /// The rows of one expert's matrix.
  [[nodiscard]] int outputs() const { return weights->rows / (routing.experts.count + 1); }
  /// The sums, as what each row's pairs add up to.
  [[nodiscard]] Partials planes() const {
    return {sums, outputs(), routing.experts.chosen + 1, routing.rows * outputs()};
  }
};

}  // namespace tandem::kernels
