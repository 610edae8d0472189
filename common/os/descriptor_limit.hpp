#pragma once

namespace tandem {

/// Raises the process's limit on open descriptors to `wanted`, as far as it may. Returns the limit, or `wanted` if that
/// is less.
int raise_descriptor_limit(int wanted);

}  // namespace tandem
