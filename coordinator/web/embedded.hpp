#pragma once

#include <span>
#include <string_view>

namespace tandem::web {

struct EmbeddedFile {
  std::string_view name;
  std::string_view bytes;
};

/// The files of page/ and the libraries that they import. The build generates the definition.
std::span<const EmbeddedFile> embedded_files();

}  // namespace tandem::web
