#pragma once

#include <optional>
#include <span>
#include <string>
#include <variant>

#include "coordinator/api/served_model.hpp"
#include "coordinator/cluster/cluster.hpp"
#include "coordinator/engine/speculation.hpp"

namespace tandem::cli {

inline constexpr int kExitFailure = 1;
inline constexpr int kExitBadFlags = 2;

struct ServeOptions {
  std::string model;  ///< Empty chooses one by the hardware.
  std::string host = "127.0.0.1";
  int port = 8080;
  std::string api_key;
  std::string model_id;  ///< Empty takes the file's name for itself.
  int max_pending_requests = 64;
  cluster::PlacementOptions placement;
  cluster::ClusterOptions cluster;  ///< Without what depends on the hardware or the model file.
  engine::SpeculationOptions speculation;
  api::RequestDefaults defaults;
};

/// The command line asks for no server: it is wrong, or it wants the help or the version.
struct EarlyExit {
  int code = 0;
  std::string text;
};

std::variant<ServeOptions, EarlyExit> parse_command_line(std::span<const char* const> arguments);

}  // namespace tandem::cli
