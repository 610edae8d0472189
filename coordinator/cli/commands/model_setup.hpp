// The steps from flags to a cluster's options that `serve` and `bench` share.
#pragma once

#include <memory>

#include "coordinator/cli/flags/options.hpp"

namespace tandem::cli {

/// Opens the model, which may take a download, and notes its path. The ranks must be placed.
std::unique_ptr<ModelFile> fetch_model(ModelOptions& options);

/// Tells `cluster` what to load.
void describe_model(cluster::ClusterOptions& cluster, const ModelFile& file, const TextAssets& text,
                    const engine::Speculation& speculation);

}  // namespace tandem::cli
