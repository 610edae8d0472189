// The ways in which a rank can trade the GPU's memory against speed. None of them changes what the model computes.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tandem::proto {

struct TypeWeights {
  std::string type;
  std::uint64_t weights = 0;
};

/// A matrix that has both a compact and an expanded form.
struct LowBitMatrix {
  std::uint64_t growth = 0;          ///< The bytes that the expanded form adds.
  std::vector<TypeWeights> types{};  ///< Those of its types that have both forms.
};

/// What each choice of an Arrangement is worth on one rank, in bytes. 0 where there is no such choice.
struct Leeway {
  std::uint64_t embedding = 0;
  std::uint64_t tower = 0;
  std::uint64_t scratch = 0;
  std::vector<LowBitMatrix> matrices{};  ///< In the order of loading, which is the same on all ranks.
};

struct Arrangement {
  bool embedding_on_host = false;
  bool tower_on_host = false;   ///< The vision tower's blocks are copied in for each picture.
  bool lean_scratch = false;    ///< A prefill turns a matrix into FP16 slice by slice.
  std::vector<int> expanded{};  ///< Ascending indices in Leeway::matrices. The others stay compact.
};

/// Asks a measured rank to time a round's products in both forms, for each type of Leeway::matrices.
struct TimeForms {};

struct FormTime {
  std::string type;
  double compact = 0;  ///< Milliseconds for all of the rank's weights of that type.
  double expanded = 0;
  std::uint64_t weights = 0;
};

struct FormTimes {
  std::vector<FormTime> types;
};

}  // namespace tandem::proto
