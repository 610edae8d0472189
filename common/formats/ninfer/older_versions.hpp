// Versions 1 and 2 have no config and no bindings. Both follow from the names and shapes of their tensors.
#pragma once

#include <filesystem>

#include "common/formats/ninfer/container.hpp"

namespace tandem::ninfer {

/// The directory as version 3 would have it, with a config. Its ranges still point into `older`.
Directory as_version_3(const std::filesystem::path& model, const Directory& older);

}  // namespace tandem::ninfer
