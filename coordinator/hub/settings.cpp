#include "coordinator/hub/settings.hpp"

#include <cstdlib>
#include <fstream>
#include <initializer_list>
#include <sstream>

#include "coordinator/hub/repository.hpp"

namespace tandem::hub {
namespace {

namespace fs = std::filesystem;

/// The first of the variables that is set and not empty.
std::string variable(std::initializer_list<const char*> names, const std::string& otherwise = {}) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return otherwise;
}

/// Service files and `docker -e` do not expand `~`, so that is done here.
fs::path path_variable(std::initializer_list<const char*> names, const fs::path& otherwise) {
  const std::string value = variable(names, otherwise);
  return value.starts_with("~/") ? variable({"HOME"}, ".") + value.substr(1) : value;
}

/// The token without the space around it.
std::string read_token(const fs::path& file) {
  std::string token;
  std::istringstream(variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"})) >> token;
  if (token.empty()) std::ifstream(file) >> token;
  return token;
}

/// The host's own authorities. The path that is built into libcurl leads nowhere once the programs have been moved.
std::string system_certificates() {
  for (const char* path : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (std::ifstream(path)) return path;
  }
  return {};
}

}  // namespace

Settings Settings::from_environment() {
  const fs::path home = path_variable({"HF_HOME"}, path_variable({"XDG_CACHE_HOME"}, "~/.cache") / "huggingface");
  const std::string offline = to_upper(variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}));
  Settings settings{
      .endpoint = variable({"HF_ENDPOINT"}, "https://huggingface.co"),
      .cache = fs::absolute(path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub")),
      .token = read_token(path_variable({"HF_TOKEN_PATH"}, home / "token")),
      .certificates = variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}, system_certificates()),
      .offline = offline == "1" || offline == "ON" || offline == "YES" || offline == "TRUE",
  };
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  return settings;
}

}  // namespace tandem::hub
