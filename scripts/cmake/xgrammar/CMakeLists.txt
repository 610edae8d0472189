# The target `xgrammar`. It is compiled from the source package, since the wheels hold nothing that C++ can link.
require_pypi_package(XGRAMMAR_DIR xgrammar SOURCE)

# It is slow to compile, so every kind of build gives it the same flags and finds the same objects in ccache.
string(TOUPPER "${CMAKE_BUILD_TYPE}" build_type)
set(CMAKE_CXX_FLAGS "")
set(CMAKE_CXX_FLAGS_${build_type} "")
set_property(DIRECTORY PROPERTY COMPILE_OPTIONS "")
set_property(DIRECTORY PROPERTY COMPILE_DEFINITIONS "")

file(GLOB_RECURSE sources ${XGRAMMAR_DIR}/cpp/*.cc)
list(FILTER sources EXCLUDE REGEX /cpp/tvm_ffi/)
add_library(xgrammar STATIC ${sources})
set_target_properties(xgrammar PROPERTIES CXX_STANDARD 17 EXPORT_COMPILE_COMMANDS OFF POSITION_INDEPENDENT_CODE ON)
target_include_directories(xgrammar SYSTEM PUBLIC ${XGRAMMAR_DIR}/include ${XGRAMMAR_DIR}/3rdparty/dlpack/include
                           PRIVATE ${XGRAMMAR_DIR}/3rdparty/picojson)
target_compile_definitions(xgrammar PRIVATE NDEBUG XGRAMMAR_ENABLE_CPPTRACE=0 XGRAMMAR_ENABLE_INTERNAL_CHECK=0
                                            XGRAMMAR_LOG_CUSTOMIZE=1) # coordinator/grammar takes its messages.
target_compile_options(xgrammar PRIVATE -w -O1)

# These do the work that is repeated for each token of the vocabulary.
list(FILTER sources INCLUDE REGEX "/(earley_parser|grammar_compiler|grammar_matcher)\\.cc$")
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -O2)
