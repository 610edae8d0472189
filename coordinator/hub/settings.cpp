#include "coordinator/hub/settings.hpp"

#include <fstream>
#include <initializer_list>
#include <sstream>

#include "common/ascii.hpp"
#include "common/os/environment.hpp"

namespace tandem::hub {
namespace {

namespace fs = std::filesystem;

/// Service files and `docker -e` do not expand `~`, so that is done here.
fs::path path_variable(std::initializer_list<const char*> names, const fs::path& otherwise) {
  const std::string value = environment(names, otherwise);
  return value.starts_with("~/") ? environment({"HOME"}, ".") + value.substr(1) : value;
}

/// The token without the space around it.
std::string read_token(const fs::path& file) {
  std::string token;
  std::istringstream(environment({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"})) >> token;
  if (token.empty()) std::ifstream(file) >> token;
  return token;
}

}  // namespace

Settings Settings::from_environment() {
  const fs::path home = path_variable({"HF_HOME"}, path_variable({"XDG_CACHE_HOME"}, "~/.cache") / "huggingface");
  const std::string offline = to_upper(environment({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}));
  Settings settings{
      .endpoint = environment({"HF_ENDPOINT"}, "https://huggingface.co"),
      .cache = fs::absolute(path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub")),
      .token = read_token(path_variable({"HF_TOKEN_PATH"}, home / "token")),
      .offline = offline == "1" || offline == "ON" || offline == "YES" || offline == "TRUE",
  };
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  return settings;
}

}  // namespace tandem::hub
