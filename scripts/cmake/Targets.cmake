option(TANDEM_WARNINGS_AS_ERRORS "Treat warnings in the libraries and programs as errors" ON)
option(TANDEM_UNITY "Compile each library as one file: a faster first build, and slower later ones" OFF)

function(tandem_enable_warnings target)
  set(cxx -Wall -Wextra)
  set(cuda -Xcompiler=-Wall,-Wextra)
  if(TANDEM_WARNINGS_AS_ERRORS)
    list(APPEND cxx -Werror)
    list(APPEND cuda -Werror=all-warnings)
  endif()
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${cxx}>" "$<$<COMPILE_LANGUAGE:CUDA>:${cuda}>")
endfunction()

# Compiles a target's C++ files as one, which parses their headers and instantiates their templates once. A file with
# options of its own stays apart.
function(tandem_unite target)
  if(NOT TANDEM_UNITY)
    return()
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 UNITY_BUILD_RELOCATABLE ON)
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
  get_target_property(kernels ${target} SOURCES)
  list(FILTER kernels INCLUDE REGEX "\\.cu$")
  set_source_files_properties(${kernels} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

# tandem_library(NAME SOURCES glob... [LINKS target...]): a static library of the matching files.
function(tandem_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LINKS" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS ${ARG_SOURCES})
  add_library(${name} STATIC ${sources})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PUBLIC ${ARG_LINKS})
  tandem_enable_warnings(${name})
  tandem_unite(${name})
endfunction()

# tandem_test(NAME SOURCES glob... LINKS target...): a doctest program of the matching files.
# A program that cannot run on this machine exits with 77, which CTest reports as skipped.
function(tandem_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LINKS" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS ${ARG_SOURCES})
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE tandem_test_main ${ARG_LINKS})
  tandem_unite(${name})
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 900)
  cmake_path(RELATIVE_PATH CMAKE_CURRENT_SOURCE_DIR BASE_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE folder)
  if(folder MATCHES "^tests/(common|proto|coordinator)")
    set_tests_properties(${name} PROPERTIES LABELS coordinator)
    add_dependencies(coordinator_tests ${name})
  endif()
endfunction()

# tandem_fuzz(NAME SOURCES file... LINKS target... [RUNS N]): a fuzz target, as tests/fuzz/fuzz.hpp describes.
# CTest gives it the same N inputs each time, and scripts/fuzz.sh many others.
function(tandem_fuzz name)
  cmake_parse_arguments(ARG "" "RUNS" "SOURCES;LINKS" ${ARGN})
  if(NOT ARG_RUNS)
    set(ARG_RUNS 2000)
  endif()
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE tandem_fuzz_driver ${ARG_LINKS})
  add_test(NAME ${name} COMMAND ${name} --runs ${ARG_RUNS} --seconds 600)
  set_tests_properties(${name} PROPERTIES LABELS fuzz TIMEOUT 900)
  add_dependencies(fuzz_targets ${name})
endfunction()

enable_testing()
add_custom_target(coordinator_tests)  # The tests of all that is linked into `tandem`.
add_custom_target(fuzz_targets)

add_custom_target(tandem_check_layers ALL VERBATIM
                  COMMAND ${CMAKE_COMMAND} -D root=${PROJECT_SOURCE_DIR} -P ${CMAKE_CURRENT_LIST_DIR}/CheckLayers.cmake
                  COMMENT "Checking what each folder includes")
