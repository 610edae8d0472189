#pragma once

#include <memory>

#include "common/model/model_file.hpp"
#include "common/os/mapped_file.hpp"

namespace tandem::ninfer {

/// `entry` is a .ninfer file of any version; its later parts lie beside it.
std::unique_ptr<ModelFile> open(const MappedFile& entry);

}  // namespace tandem::ninfer
