// The hub's HTTP interface.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "common/error.hpp"
#include "coordinator/hub/repository.hpp"
#include "coordinator/hub/settings.hpp"

namespace tandem::hub {

/// A failure of the network or the server, which another try may not meet.
class TransientError : public Error {
 public:
  using Error::Error;
};

/// Reads one repository. The token goes to the endpoint alone, not to where it redirects. Failures are thrown as Error.
class Client {
 public:
  /// Takes the next bytes of a file and their offset in it. What it throws ends the transfer and is passed on.
  using Sink = std::function<void(std::uint64_t offset, std::string_view bytes)>;

  Client(Settings settings, std::string repository);

  /// The newest commit of the main branch.
  [[nodiscard]] Snapshot list() const;
  /// Asks for a file from `offset` on. A server that cannot resume sends it from 0.
  void fetch(const std::string& commit, const std::string& path, std::uint64_t offset, const Sink& sink) const;

 private:
  /// Returns the address of the reply's next page, or nothing.
  std::string get(const std::string& url, std::uint64_t offset, long stall_seconds, const Sink& sink) const;
  [[noreturn]] void throw_status(long status, const std::string& url) const;

  Settings settings_;
  std::string repository_;
};

}  // namespace tandem::hub
