// The experts on the GPU. Routing sorts the pairs (kernels/experts.hpp) into groups, and a product's blocks look up
// their group there, so the host never learns which experts were chosen.
#pragma once

#include <memory>

#include "kernels/cuda/packed_weights.hpp"
#include "kernels/experts.hpp"

namespace tandem::kernels::cuda {

inline constexpr int kSmallGroup = 8;
inline constexpr int kLargeGroup = 64;

/// A *group* is up to `size` pairs of one expert. Which group a pair falls in, and where, changes no bit of its result.
struct Groups {
  int size;
  int most;      ///< That any routing of so many rows can make.
  int* experts;  ///< [most], with -1 after the last group.
  int* pairs;    ///< [most][size], with -1 after a group's last pair.

  explicit Groups(const Routing& routing);
};

/// One expert's part of a stacked matrix. A *step* is the records of 32 rows by kColumnMultiple columns.
struct ExpertMatrix {
  const std::byte* records;
  const float* row_scales;  ///< As in Segment.
  int step_bytes;
  int encoding;  ///< From expert_encoding().
  Alphabet alphabet;
  DeviceInputMap input;
};

class PackedExperts : public Weights {
 public:
  /// `stack` is what the WeightLoader made of `source`.
  PackedExperts(const Context& context, const WeightSource& source, std::unique_ptr<Weights> stack);

  /// On the device, by id.
  [[nodiscard]] const ExpertMatrix* matrices() const { return reinterpret_cast<const ExpertMatrix*>(matrices_.get()); }
  [[nodiscard]] const std::vector<DeviceInputMap>& inputs() const { return stack().inputs; }

 private:
  [[nodiscard]] const PackedWeights& stack() const { return static_cast<const PackedWeights&>(*stack_); }

  std::unique_ptr<Weights> stack_;
  Memory matrices_;
};

/// One launch of a product. The op's own `weights` and `x` are not used.
struct ExpertProduct {
  ExpertLinear op;
  Groups groups;
  const ExpertMatrix* matrices;
  int outputs;
  int steps;  ///< Along a row.
  HalfRows x;
  int x_rows;  ///< Pair p reads row `p % x_rows`.
  unsigned long long* saturations;
};

void route(const Context& context, const Route& op);
void expert_linear(const Context& context, const ExpertLinear& op);

/// The number by which the kernels know the encoding of `type`.
int expert_encoding(BlockType type);
/// Writes each pair's row of x to `op.mapped`, as its expert's input maps it.
void map_pairs(const Context& context, const ExpertLinear& op, const PackedExperts& experts);
void launch_small_groups(const Context& context, const ExpertProduct& product);
void launch_large_groups(const Context& context, const ExpertProduct& product);

}  // namespace tandem::kernels::cuda
