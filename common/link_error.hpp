#pragma once

#include "common/error.hpp"

namespace tandem {

/// Data between the ranks was lost or damaged, or they came to different results. Another route may do better.
class LinkError : public Error {
 public:
  using Error::Error;
};

}  // namespace tandem
