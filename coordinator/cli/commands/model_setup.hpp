// The steps from flags to a cluster's options that `serve` and `bench` share.
#pragma once

#include <memory>

#include "coordinator/cli/flags/options.hpp"

namespace tandem::cli {

/// Opens the model, which may take a download, and notes its path and its drafter. The ranks must be placed.
std::unique_ptr<ModelFile> fetch_model(ModelOptions& options);

/// Tells `options.cluster` what to load, and returns the drafts that this allows.
engine::Speculation describe_model(ModelOptions& options, const ModelFile& file, const TextAssets& text);

}  // namespace tandem::cli
