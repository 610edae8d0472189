option(TANDEM_CUDA "Build the CUDA backend" ON)
set(TANDEM_CUDA_ARCHITECTURES "" CACHE STRING "Compute capabilities to build for besides 70; empty: the cards present")
if(NOT TANDEM_CUDA)
  return()
endif()

set(other_ways "Or install micromamba, mamba or conda, so that the scripts can fetch CUDA 12.8. \
Or set TANDEM_CUDA to off, to build for the CPU only.")

# Sets `result` to the compute capabilities of this machine's cards, such as 70;86.
function(find_present_architectures result)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE output RESULT_VARIABLE failed ERROR_QUIET)
  set(capabilities "")
  if(NOT failed)
    string(REGEX MATCHALL "[0-9]+\\.[0-9]" capabilities "${output}")
    list(TRANSFORM capabilities REPLACE "\\." "")
  endif()
  set(${result} "${capabilities}" PARENT_SCOPE)
endfunction()

# Sets `result` to a value for CMAKE_CUDA_ARCHITECTURES, given the capabilities that nvcc can compile for.
function(choose_architectures result supported)
  string(REPLACE "." "" stated "${TANDEM_CUDA_ARCHITECTURES}")
  string(REGEX MATCHALL "[^ ,;]+" wanted "${stated}")
  if(NOT stated)
    find_present_architectures(wanted)
  endif()
  if(NOT wanted)
    set(wanted 90)  # With no card to go by, this compiles the other tensor-core primitive too.
  endif()

  set(chosen 70-real)
  foreach(capability IN LISTS wanted)
    if(capability IN_LIST supported)
      list(APPEND chosen ${capability}-real)
    elseif(stated)
      list(JOIN supported ", " choices)
      message(FATAL_ERROR "TANDEM_CUDA_ARCHITECTURES names ${capability}. Choose from ${choices}.")
    elseif(capability GREATER 70)
      set(older ${supported} ${capability})
      list(SORT older COMPARE NATURAL)
      list(FIND older ${capability} position)
      math(EXPR position "${position} - 1")
      list(GET older ${position} nearest)
      list(APPEND chosen ${nearest}-virtual)  # The driver compiles this PTX for a card that nvcc does not know.
    else()
      message(STATUS "Leaving out the card of compute capability ${capability}: Tandem needs 70 (Volta) or later.")
    endif()
  endforeach()
  list(REMOVE_DUPLICATES chosen)
  set(${result} ${chosen} PARENT_SCOPE)
endfunction()

# CUDA 12 goes first, even where /usr/local/cuda and PATH lead to 13.
if(NOT CMAKE_CUDA_COMPILER AND DEFINED ENV{CUDACXX})
  set(CMAKE_CUDA_COMPILER $ENV{CUDACXX})
endif()
file(GLOB cuda_12_folders /usr/local/cuda-12*)
list(SORT cuda_12_folders COMPARE NATURAL ORDER DESCENDING)
find_program(CMAKE_CUDA_COMPILER nvcc HINTS ${CUDAToolkit_ROOT} ${cuda_12_folders} PATHS /usr/local/cuda
             PATH_SUFFIXES bin)
if(NOT CMAKE_CUDA_COMPILER)
  message(FATAL_ERROR "nvcc is missing. Install the CUDA 12 toolkit (package cuda-toolkit-12-8). ${other_ways}")
endif()

execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCH "release ([0-9]+)\\.[0-9]+" release "${output}")
if(NOT CMAKE_MATCH_1 EQUAL 12)
  message(FATAL_ERROR "Volta (V100) needs CUDA 12.x, but ${CMAKE_CUDA_COMPILER} is ${release}. CUDA 13 cannot \
compile sm_70. Install CUDA 12.8 beside it (package cuda-toolkit-12-8), or set CUDACXX to its nvcc. ${other_ways}")
endif()

execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "[0-9]+" supported "${output}")
list(FILTER supported EXCLUDE REGEX "^[56].$")
list(SORT supported COMPARE NATURAL)
choose_architectures(CMAKE_CUDA_ARCHITECTURES "${supported}")
message(STATUS "CUDA architectures: ${CMAKE_CUDA_ARCHITECTURES}")

set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-Wno-deprecated-gpu-targets>")

# cuBLAS and NCCL are opened by soname at run time, so only their headers and their folder matter here.
find_path(CUBLAS_INCLUDE_DIR cublas_v2.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
note_if_missing(CUBLAS_INCLUDE_DIR cuBLAS libcublas-dev-12-8)
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
note_if_missing(NCCL_INCLUDE_DIR "NCCL for CUDA 12" libnccl-dev)
list(APPEND CMAKE_BUILD_RPATH ${CUDAToolkit_LIBRARY_DIR})
