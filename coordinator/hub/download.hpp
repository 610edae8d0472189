#pragma once

#include <string>

#include "coordinator/hub/cache.hpp"
#include "coordinator/hub/client.hpp"

namespace tandem::hub {

/// Brings a file's blob into a prepared cache: it resumes a partial one, tries again when the transfer breaks, and
/// checks the hash. If another process is downloading the same blob, it waits for that.
void download(const Client& client, const Cache& cache, const std::string& commit, const File& file);

}  // namespace tandem::hub
