#pragma once

#include <dlfcn.h>
#include <fmt/format.h>

#include <filesystem>
#include <initializer_list>
#include <string>

#include "common/error.hpp"

namespace tandem {

/// A library opened at run time, so that the program also starts where it is missing. It is never closed.
class SharedLibrary {
 public:
  /// Opens the first of `names` that is there, or throws Error with `advice`.
  SharedLibrary(std::initializer_list<const char*> names, const char* advice) {
    std::string reasons;
    for (const char* name : names) {
      handle_ = dlopen(name, RTLD_NOW | RTLD_LOCAL);
      if (handle_ != nullptr) return;
      reasons += fmt::format("{}; ", dlerror());
    }
    throw Error(reasons + advice);
  }

  template <typename Function>
  [[nodiscard]] Function* function(const char* name) const {
    void* address = dlsym(handle_, name);
    if (address == nullptr) throw Error(dlerror());
    return reinterpret_cast<Function*>(address);
  }

  /// The file in which the library has that function.
  [[nodiscard]] std::filesystem::path file_with(const char* name) const {
    Dl_info found{};
    dladdr(function<void>(name), &found);
    return std::filesystem::canonical(found.dli_fname);
  }

 private:
  void* handle_ = nullptr;
};

}  // namespace tandem
