#pragma once

#include <cstddef>
#include <string>

#include "worker/device/host_group.hpp"

namespace tandem::worker {

/// The PCI address of a CUDA device. It needs no context.
std::string bus_id_of(int device);

/// How much of a card's memory a rank uses, its CUDA context included: the fall in free memory since before the ranks
/// opened the card, split evenly among those that share it. The driver's own figures for each process name other
/// process ids in a container, and none under MPS.
class CardUsage {
 public:
  /// All ranks construct it together, before any has a context. `group` is null for a lone rank.
  CardUsage(int device, HostGroup* group);

  [[nodiscard]] std::size_t bytes(std::size_t free_now) const;
  /// The ranks on this card.
  [[nodiscard]] std::size_t sharers() const { return sharers_; }

 private:
  std::size_t free_before_;
  std::size_t sharers_ = 1;
};

}  // namespace tandem::worker
