#pragma once

#include <openssl/types.h>

#include <memory>
#include <string>
#include <string_view>

#include "coordinator/hub/repository.hpp"

namespace tandem::hub {

/// Computes the kind of hash that the hub gave for a file.
class Checksum {
 public:
  explicit Checksum(const File& file);

  void add(std::string_view bytes);
  /// Hexadecimal. Nothing can be added afterwards.
  std::string finish();

 private:
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context_;
};

}  // namespace tandem::hub
