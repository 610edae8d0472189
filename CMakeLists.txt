cmake_minimum_required(VERSION 3.25)
project(tandem VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# The toolchain's libraries need its libstdc++, which is newer than the compiler's own. The run path also lets the
# worker open cuBLAS and NCCL without LD_LIBRARY_PATH.
list(TRANSFORM CMAKE_PREFIX_PATH APPEND /lib OUTPUT_VARIABLE CMAKE_BUILD_RPATH)
list(TRANSFORM CMAKE_BUILD_RPATH PREPEND -L OUTPUT_VARIABLE toolchain_link_options)
add_link_options(${toolchain_link_options})

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/scripts/cmake)
include(Missing)
include(Sanitizers)
include(PyPI)
include(Cuda)
include(Dependencies)
refuse_missing()
include(Targets)

foreach(folder common proto kernels worker coordinator tests)
  add_subdirectory(${folder})
endforeach()
include(Install)
