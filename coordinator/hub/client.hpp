// The hub's HTTP interface.
#pragma once

#include <cstdint>
#include <string>

#include "common/http/transfer.hpp"
#include "coordinator/hub/repository.hpp"
#include "coordinator/hub/retry.hpp"
#include "coordinator/hub/settings.hpp"

namespace tandem::hub {

/// Reads one repository. The token goes to the endpoint alone, not to where it redirects. Failures are thrown as Error.
class Client {
 public:
  Client(Settings settings, std::string repository);

  /// The newest commit of the main branch. Each of its requests may take `timeout`.
  [[nodiscard]] Snapshot list(std::chrono::seconds timeout) const;
  /// Asks for a file from `offset` on. A server that cannot resume sends it from 0.
  void fetch(const std::string& commit, const std::string& path, std::uint64_t offset, http::Transfer::Sink sink) const;

 private:
  [[nodiscard]] http::Answer get(http::Transfer request) const;

  Settings settings_;
  std::string repository_;
};

}  // namespace tandem::hub
