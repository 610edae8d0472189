#pragma once

#include <chrono>
#include <semaphore>

#include "coordinator/media/deadline.hpp"

namespace tandem::media {

/// Holds one of the semaphore's places.
class Permit {
 public:
  Permit(std::counting_semaphore<>& places, const Deadline& deadline) : places_(places) {
    while (!places.try_acquire_for(std::chrono::milliseconds(100))) deadline.check();
  }
  Permit(const Permit&) = delete;
  Permit& operator=(const Permit&) = delete;
  ~Permit() { places_.release(); }

 private:
  std::counting_semaphore<>& places_;
};

}  // namespace tandem::media
