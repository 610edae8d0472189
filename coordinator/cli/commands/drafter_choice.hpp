// Finds the drafter that the flags ask for, or the one that stands in for it.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "coordinator/cli/flags/options.hpp"
#include "coordinator/hub/resolve.hpp"

namespace tandem::cli {

/// Opens the model, or the synthetic one if `source` is null, and notes its drafter in `options.cluster.model`.
std::unique_ptr<ModelFile> open_with_drafter(hub::ModelSource* source, ModelOptions& options);

/// For `inspect`: each kind of drafter's name, and whether the model has it.
std::vector<std::pair<std::string_view, std::string>> list_drafters(const ModelFile& file, const TextAssets& text,
                                                                    const proto::Measure& paths);

}  // namespace tandem::cli
