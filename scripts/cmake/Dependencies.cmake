# scripts/toolchain/build.txt pins these libraries. With system packages, any that are missing are named together.

# require_package(NAME DEBIAN_PACKAGE [arguments of find_package...])
macro(require_package name package)
  find_package(${name} ${ARGN} QUIET)
  note_if_missing(${name}_FOUND ${name} "${package}")
endmacro()

# For those that distributions ship without CMake package files. They set PREFIX_INCLUDE_DIR and PREFIX_LIBRARY.
function(require_header prefix header package)
  find_path(${prefix}_INCLUDE_DIR ${header})
  note_if_missing(${prefix}_INCLUDE_DIR ${header} ${package})
endfunction()

function(require_library prefix header library package)
  require_header(${prefix} ${header} ${package})
  if(${prefix}_INCLUDE_DIR)
    find_library(${prefix}_LIBRARY ${library})
    note_if_missing(${prefix}_LIBRARY lib${library} ${package})
  endif()
endfunction()

find_package(Threads REQUIRED)
require_package(CLI11 libcli11-dev)
require_package(cppzmq cppzmq-dev)
require_package(CURL "libcurl4-openssl-dev, 7.85 or later" 7.85)
require_package(doctest doctest-dev)
require_package(nlohmann_json nlohmann-json3-dev)
require_package(OpenSSL libssl-dev COMPONENTS Crypto)
require_package(prometheus-cpp prometheus-cpp-dev)
require_package(spdlog libspdlog-dev)
require_header(BEAST boost/beast/version.hpp libboost-dev)
require_library(PCRE2 pcre2.h pcre2-8 libpcre2-dev)
require_library(UTF8PROC utf8proc.h utf8proc libutf8proc-dev)
