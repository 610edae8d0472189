# Files that the build takes from PyPI packages. scripts/toolchain/build.pypi.txt pins them.

set(pypi_pins ${CMAKE_CURRENT_LIST_DIR}/../toolchain/build.pypi.txt)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pypi_pins})

if(DEFINED ENV{TANDEM_BUILD_CACHE})
  set(pypi_cache $ENV{TANDEM_BUILD_CACHE}/pypi)
elseif(DEFINED ENV{XDG_CACHE_HOME})
  set(pypi_cache $ENV{XDG_CACHE_HOME}/tandem-build/pypi)
else()
  set(pypi_cache $ENV{HOME}/.cache/tandem-build/pypi)
endif()

# Downloads the package that `pin` names with pip, which checks its hash, and unpacks it into `folder`.
function(unpack_pypi_package name pin folder)
  find_program(PYTHON_WITH_PIP python3)
  set(scratch ${folder}.partial)
  file(REMOVE_RECURSE ${scratch})
  file(WRITE ${scratch}/pin.txt "${pin}\n")
  execute_process(COMMAND ${PYTHON_WITH_PIP} -m pip download --quiet --no-deps --only-binary ${name} --dest archive
                          -r pin.txt
                  WORKING_DIRECTORY ${scratch} RESULT_VARIABLE failed)
  if(failed)
    return()
  endif()
  file(GLOB archive ${scratch}/archive/*)
  file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${scratch}/files)
  file(RENAME ${scratch}/files ${folder})
  file(REMOVE_RECURSE ${scratch})
endfunction()

# Sets `variable` to a folder with the files of the package's wheel. A build without a network sets it itself.
function(require_pypi_package variable name)
  if(${variable})
    return()
  endif()
  file(STRINGS ${pypi_pins} pin REGEX "^${name}==")
  if(NOT pin)
    message(FATAL_ERROR "${pypi_pins} has no line that starts with ${name}==.")
  endif()
  string(SHA256 digest "${pin}")
  string(SUBSTRING ${digest} 0 12 digest)
  set(folder ${pypi_cache}/${name}-${digest})

  file(LOCK ${folder}.lock GUARD FUNCTION)
  if(NOT EXISTS ${folder})
    message(STATUS "Fetching ${name} with pip. This happens once.")
    unpack_pypi_package(${name} "${pin}" ${folder})
  endif()
  if(NOT EXISTS ${folder})
    message(FATAL_ERROR "pip (package python3-pip) could not fetch ${pin}. Run this again, or unpack that package "
                        "yourself and give CMake -D${variable}=FOLDER.")
  endif()
  set(${variable} ${folder} PARENT_SCOPE)
endfunction()
