# Runs during an install, and copies shared libraries into it. `patchelf` and `toolchain` come from Install.cmake.
cmake_policy(VERSION 3.25...4.4)

set(install_root "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}")

# Copies the licence of the conda package that `record` describes.
function(bundle_licence record)
  file(READ ${record} json)
  string(JSON name GET "${json}" name)
  string(JSON version GET "${json}" version)
  string(JSON licence ERROR_VARIABLE unknown GET "${json}" license)
  string(JSON unpacked ERROR_VARIABLE unknown GET "${json}" link source)
  set(folder "${install_root}/share/tandem/licenses/${name}")
  file(WRITE "${folder}/PACKAGE" "${name} ${version}, from conda-forge: ${licence}\n")
  if(EXISTS "${unpacked}/info/licenses")
    file(COPY "${unpacked}/info/licenses/" DESTINATION "${folder}")
  endif()
endfunction()

# Copies the licences of the toolchain's packages that hold a file whose path matches `pattern`.
function(bundle_licences_for pattern)
  file(GLOB records "${toolchain}/conda-meta/*.json")
  foreach(record IN LISTS records)
    file(STRINGS ${record} owned REGEX "${pattern}" LIMIT_COUNT 1)
    if(owned)
      bundle_licence(${record})
    endif()
  endforeach()
endfunction()

# Copies a library under the name by which it is asked for, which is mostly a link.
function(copy_library library)
  cmake_path(GET library FILENAME name)
  message(STATUS "Installing: ${install_root}/lib/tandem/${name}")
  file(MAKE_DIRECTORY "${install_root}/lib/tandem")
  file(REMOVE "${install_root}/lib/tandem/${name}")  # A running server may have it mapped.
  file(COPY_FILE "${library}" "${install_root}/lib/tandem/${name}")
endfunction()

function(run_patchelf file run_path)
  execute_process(COMMAND ${patchelf} --set-rpath ${run_path} ${file} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

# For a library that is opened at run time.
function(bundle_library library)
  if(NOT library)
    message(FATAL_ERROR "${library}: install it, or install only the component `programs`.")
  endif()
  copy_library("${library}")
  cmake_path(GET library FILENAME name)
  bundle_licences_for("/${name}\"")
endfunction()

# For all that the programs are linked with, but for the C library, which must be the host's own.
function(bundle_libraries_of)
  if(NOT patchelf)
    message(FATAL_ERROR "patchelf is missing. Install it (package patchelf), and configure again.")
  endif()
  file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${ARGN} RESOLVED_DEPENDENCIES_VAR libraries
       CONFLICTING_DEPENDENCIES_PREFIX conflicts PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|dl|m|mvec|pthread|resolv|rt|util)\\.so")
  foreach(name IN LISTS conflicts_FILENAMES)  # Found in several folders; the first is the one that the loader takes.
    list(GET conflicts_${name} 0 library)
    list(APPEND libraries ${library})
  endforeach()

  set(names "")
  foreach(library IN LISTS libraries)
    copy_library("${library}")
    cmake_path(GET library FILENAME name)
    run_patchelf("${install_root}/lib/tandem/${name}" "$ORIGIN")
    string(REPLACE "+" "[+]" name ${name})
    list(APPEND names ${name})
  endforeach()
  foreach(program IN LISTS ARGN)
    cmake_path(GET program FILENAME name)
    run_patchelf("${install_root}/bin/${name}" "$ORIGIN/../lib/tandem")
  endforeach()

  list(JOIN names "|" names)
  set(headers "CLI/CLI.hpp|zmq.hpp|boost/version.hpp|nlohmann/json.hpp|toml.h|xxhash.h")
  bundle_licences_for("/(${names}|${headers})\"")
endfunction()
