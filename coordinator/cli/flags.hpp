#pragma once

#include <optional>
#include <span>
#include <string>
#include <variant>

#include "common/http/server.hpp"
#include "common/model/synthetic_model.hpp"
#include "coordinator/api/served_model.hpp"
#include "coordinator/bench/measure.hpp"
#include "coordinator/cluster/cluster.hpp"
#include "coordinator/engine/speculation.hpp"

namespace tandem::cli {

inline constexpr int kExitFailure = 1;
inline constexpr int kExitBadFlags = 2;

/// What to load, and where.
struct ModelOptions {
  std::string model;  ///< If empty, `serve` chooses one by the hardware and `bench` makes one up.
  cluster::PlacementOptions placement;
  cluster::ClusterOptions cluster;  ///< Without what depends on the hardware or the model file.
  engine::SpeculationOptions speculation;
};

struct ServeOptions : ModelOptions {
  std::string host = "127.0.0.1";
  int port = 8080;
  std::string api_key;
  std::string model_id;  ///< Empty takes the file's name for itself.
  int max_pending_requests = 64;
  bool cors = false;
  http::Limits limits;
  api::StoreLimits response_store;
  std::string request_log;  ///< A path, or empty.
  api::RequestDefaults defaults;
};

struct BenchOptions : ModelOptions {
  bench::Plan plan;  ///< Without its drafts, which depend on the model.
  int layers = kLayersOf27b;
  bool json = false;
};

/// The command line asks for no work: it is wrong, or it wants the help or the version.
struct EarlyExit {
  int code = 0;
  std::string text;
};

using Invocation = std::variant<ServeOptions, BenchOptions, EarlyExit>;

Invocation parse_command_line(std::span<const char* const> arguments);

}  // namespace tandem::cli
