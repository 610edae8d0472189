#pragma once

#include <string>

#include "coordinator/cli/flags/options.hpp"

namespace tandem::cli {

/// The last lines of a start. Scripts wait for the one that says "Ready at".
void log_summary(const ServeOptions& options, const std::string& model, const cluster::ClusterStatus& cluster,
                 const std::string& url);

}  // namespace tandem::cli
