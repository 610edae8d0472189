#pragma once

#include <filesystem>
#include <set>

namespace tandem::worker::doctor {

/// The architectures, such as 70, for which a program or library holds GPU machine code. PTX does not count.
/// Throws Error for a file that is not 64-bit ELF, or is damaged.
std::set<int> architectures_in(const std::filesystem::path& file);

}  // namespace tandem::worker::doctor
