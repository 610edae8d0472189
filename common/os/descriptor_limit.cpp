#include "common/os/descriptor_limit.hpp"

#include <sys/resource.h>

#include <algorithm>

namespace tandem {

int raise_descriptor_limit(int wanted) {
  rlimit limit = {};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised = {std::min<rlim_t>(wanted, limit.rlim_max), limit.rlim_max};
  if (raised.rlim_cur > limit.rlim_cur && setrlimit(RLIMIT_NOFILE, &raised) == 0) limit = raised;
  return static_cast<int>(std::min<rlim_t>(wanted, limit.rlim_cur));
}

}  // namespace tandem
