// Left alone, glibc keeps what each thread has freed, so a few costly requests would hold memory for good.
#pragma once

#include <malloc.h>

namespace tandem {

/// From now on, freeing a large block returns it to the system.
inline void limit_spare_heap() {
  constexpr int kLargeBytes = 1 << 20;
  mallopt(M_MMAP_THRESHOLD, kLargeBytes);
  mallopt(M_TRIM_THRESHOLD, kLargeBytes);
}

/// Returns the pages that small blocks have left free. It can take a few milliseconds.
inline void trim_heap() { malloc_trim(0); }

}  // namespace tandem
