#pragma once

#include <string>
#include <vector>

#include "coordinator/bench/drafters.hpp"
#include "coordinator/bench/measure.hpp"
#include "coordinator/cluster/cluster.hpp"

namespace tandem::bench {

/// The figures, with all that a reader needs to compare them with others.
struct Report {
  std::string version;
  std::string model;
  bool synthetic = false;
  std::string kv_dtype;
  Plan plan;
  cluster::ClusterStatus cluster;
  std::vector<Measurement> measurements;
  std::vector<DrafterScore> drafters{};
};

/// Markdown that also reads well in a terminal.
std::string to_table(const Report& report);
/// The same without its heading.
std::string measurements_table(const Report& report);
/// The table of the drafters, after an empty line, or nothing if none was scored.
std::string drafters_table(const Report& report);
std::string to_json(const Report& report);

}  // namespace tandem::bench
