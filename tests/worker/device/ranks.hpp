// Runs test code in one process for each rank. The test's own process never opens CUDA, which does not survive a fork.
#pragma once

#include <functional>
#include <string>

#include "worker/device/device.hpp"
#include "worker/device/host_group.hpp"

namespace tandem::worker::test {

/// Whether TANDEM_TEST_BACKEND is cuda. The default is cpu.
bool on_gpu();

struct Rank {
  int index;
  int count;
  Device& device;
  HostGroup& group;  ///< The test's own, apart from the device's.
  bool shares_card;
};

/// Whether `body` returned on every rank. Ranks get a card each, as far as there are any. Without a usable GPU for
/// on_gpu(), the whole program exits with 77.
[[nodiscard]] bool run_ranks(int count, const std::function<void(const Rank&)>& body);

/// Fails the calling rank unless `condition` holds.
void expect(bool condition, const std::string& claim);

/// Fails the calling rank unless `action` throws an Error that contains `words`.
void expect_error(const std::function<void()>& action, const std::string& words);

}  // namespace tandem::worker::test
