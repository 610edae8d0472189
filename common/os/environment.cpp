#include "common/os/environment.hpp"

#include <cstdlib>
#include <fstream>

namespace tandem {

std::string environment(std::initializer_list<const char*> names, const std::string& otherwise) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return otherwise;
}

void set_environment_default(const char* name, const std::string& value) { setenv(name, value.c_str(), 0); }

std::string certificate_bundle() {
  std::string named = environment({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"});
  if (!named.empty()) return named;
  for (const char* path : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (std::ifstream(path)) return path;
  }
  return {};
}

}  // namespace tandem
