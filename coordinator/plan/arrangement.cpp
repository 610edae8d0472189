#include "coordinator/plan/arrangement.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <ranges>
#include <set>

namespace tandem::plan {
namespace {

using Footprints = std::vector<proto::Footprint>;

double gain_of(const proto::LowBitMatrix& matrix, const Gains& gains) {
  double sum = 0;
  for (const auto& [type, weights] : matrix.types) {
    if (gains.contains(type)) sum += gains.at(type) * static_cast<double>(weights);
  }
  return sum;
}

/// Those that gain anything, by their gain for each byte. The head and the drafter's are loaded last and read most
/// often, so they win ties.
std::vector<int> best_first(const std::vector<proto::LowBitMatrix>& matrices, const Gains& gains) {
  std::vector<int> order;
  for (int i = static_cast<int>(matrices.size()) - 1; i >= 0; --i) {
    if (gain_of(matrices[i], gains) > 0) order.push_back(i);
  }
  std::ranges::stable_sort(order, std::greater(), [&](int i) {
    return static_cast<float>(gain_of(matrices[i], gains) / static_cast<double>(matrices[i].growth));
  });
  return order;
}

class Arranger {
 public:
  Arranger(const ArrangementOptions& options, const Footprints& footprints)
      : options_(options), footprints_(footprints), leeway_(footprints.front().leeway) {
    choice_.embedding_on_host = options.embedding_on_host && leeway_.embedding > 0;
    choice_.tower_on_host = options.tower_on_host && leeway_.tower > 0;
    if (options.low_bit == LowBit::kExpanded) {
      choice_.expanded.resize(leeway_.matrices.size());
      std::iota(choice_.expanded.begin(), choice_.expanded.end(), 0);
    }
  }

  void note_idle_flags() {
    if (options_.low_bit != LowBit::kAuto && leeway_.matrices.empty()) {
      notes_.emplace_back("--low-bit has no effect: only a GPU has two forms, and only for types of 1 to 3 bits");
    }
    if (options_.embedding_on_host && leeway_.embedding == 0) {
      notes_.emplace_back("--embedding-host has no effect on the CPU, or where the embedding is also the head");
    }
    if (options_.tower_on_host && leeway_.tower == 0) {
      notes_.emplace_back("--vision-residency has no effect: no block of a tower would leave a GPU");
    }
  }

  void save(const Fits& holds_context, const Fits& holds_least) {
    if (!fits(holds_context) && host_has_room(leeway_.embedding)) choice_.embedding_on_host = true;
    if (!fits(holds_context) && host_has_room(leeway_.tower)) choice_.tower_on_host = true;
    choice_.lean_scratch = leeway_.scratch > 0 && !fits(holds_least);
    if (choice_.embedding_on_host) {
      notes_.push_back(
          fmt::format("the embedding table is in host memory, which saves {}", format_bytes(leeway_.embedding)));
    }
    if (choice_.tower_on_host) {
      notes_.push_back(fmt::format("the vision tower waits in host memory between pictures, which saves {}",
                                   format_bytes(leeway_.tower)));
    }
    if (choice_.lean_scratch) {
      notes_.push_back(fmt::format("a prefill takes each matrix in slices, which saves {} of scratch",
                                   format_bytes(leeway_.scratch)));
    }
  }

  void expand(const Fits& holds_context, const FindGains& find_gains) {
    if (leeway_.matrices.empty()) return;
    if (options_.low_bit != LowBit::kAuto) return note_forms("as --low-bit asks");
    const std::string no_room = "the context needs the room";
    // Memory that was saved for the context is not spent again.
    const bool was_short = (choice_.embedding_on_host && !options_.embedding_on_host) ||
                           (choice_.tower_on_host && !options_.tower_on_host);
    if (was_short || !fits(holds_context)) return note_forms(no_room);

    const std::vector<int> order = best_first(leeway_.matrices, find_gains());
    for (const int matrix : order) {
      choice_.expanded.push_back(matrix);
      if (!fits(holds_context)) choice_.expanded.pop_back();
    }
    std::ranges::sort(choice_.expanded);
    if (order.empty()) return note_forms("the card is no faster with them expanded");
    if (choice_.expanded.empty()) return note_forms(no_room);
    note_forms(choice_.expanded.size() < order.size() ? "that is faster, and more would not fit"
                                                      : "those are the ones that run faster so");
  }

  [[nodiscard]] Arranged result() const { return {choice_, notes_}; }

 private:
  [[nodiscard]] bool fits(const Fits& test) const { return test(costs_under(choice_, footprints_)); }

  /// For `bytes` of each rank's.
  [[nodiscard]] bool host_has_room(std::uint64_t bytes) const {
    return bytes > 0 && bytes * footprints_.size() <= costs_under(choice_, footprints_).front().host_free;
  }

  void note_forms(const std::string& reason) {
    std::set<std::string> types;
    std::uint64_t growth = 0;
    for (int i = 0; i < std::ssize(leeway_.matrices); ++i) {
      if (!choice_.expanded.empty() && !std::ranges::binary_search(choice_.expanded, i)) continue;
      growth += leeway_.matrices[i].growth;
      for (const proto::TypeWeights& part : leeway_.matrices[i].types) types.insert(part.type);
    }
    notes_.push_back(choice_.expanded.empty()
                         ? fmt::format("all {} low-bit matrices ({}) stay compact, which saves {}: {}",
                                       leeway_.matrices.size(), fmt::join(types, ", "), format_bytes(growth), reason)
                         : fmt::format("{} of {} low-bit matrices ({}) are expanded, which takes {}: {}",
                                       choice_.expanded.size(), leeway_.matrices.size(), fmt::join(types, ", "),
                                       format_bytes(growth), reason));
  }

  const ArrangementOptions& options_;
  const Footprints& footprints_;
  const proto::Leeway& leeway_;  ///< Rank 0's.
  proto::Arrangement choice_;
  std::vector<std::string> notes_;
};

}  // namespace

Arranged arrange(const ArrangementOptions& options, const Footprints& footprints, const Fits& holds_context,
                 const Fits& holds_least, const FindGains& find_gains) {
  Arranger arranger(options, footprints);
  arranger.note_idle_flags();
  arranger.save(holds_context, holds_least);
  arranger.expand(holds_context, find_gains);
  return arranger.result();
}

Footprints costs_under(const proto::Arrangement& choice, const Footprints& footprints) {
  Footprints costs;
  std::uint64_t moved = 0;
  for (const proto::Footprint& footprint : footprints) {
    costs.push_back(footprint.under(choice));
    moved += footprint.bytes_on_host(choice);
  }
  for (proto::Footprint& cost : costs) cost.host_free -= std::min(cost.host_free, moved);
  return costs;
}

Gains assume_gains(const proto::Footprint& footprint) {
  Gains gains;
  for (const proto::LowBitMatrix& matrix : footprint.leeway.matrices) {
    for (const proto::TypeWeights& part : matrix.types) gains[part.type] = 1;
  }
  return gains;
}

std::string format_bytes(std::uint64_t bytes) {
  const double mib = static_cast<double>(bytes) / (1 << 20);
  return mib < 1024 ? fmt::format("{:.0f} MiB", mib) : fmt::format("{:.2f} GiB", mib / 1024);
}

}  // namespace tandem::plan
