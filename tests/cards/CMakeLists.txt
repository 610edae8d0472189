# It runs beside tandem-worker, and finds that and the library below in its own folder.
tandem_test(cards_test SOURCES *_test.cpp LINKS tandem_cluster)

add_library(silent_cublas MODULE silent_cublas.cpp)
set_target_properties(silent_cublas PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
target_link_options(silent_cublas PRIVATE -Wl,-soname,libcublas.so.12)
add_dependencies(cards_test silent_cublas)
