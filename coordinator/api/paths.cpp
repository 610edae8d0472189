#include "coordinator/api/paths.hpp"

namespace tandem::api {

std::string mend_path(std::string_view path) {
  constexpr std::string_view kVersion = "/v1/";
  std::string tidy;
  for (const char c : path) {
    if (c != '/' || !tidy.ends_with('/')) tidy += c;
  }
  if (!tidy.ends_with('/')) tidy += '/';
  std::string_view rest = tidy;
  while (rest.starts_with(kVersion) && rest != kVersion) rest.remove_prefix(kVersion.size() - 1);
  std::string mended;
  for (const std::string_view route : {"/chat/", "/completions/", "/messages/", "/responses/", "/models/"}) {
    if (rest.starts_with(route)) mended = "/v1";
  }
  return mended.append(rest == "/" ? rest : rest.substr(0, rest.size() - 1));
}

}  // namespace tandem::api
