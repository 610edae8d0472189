add_subdirectory(${PROJECT_SOURCE_DIR}/scripts/cmake/xgrammar ${PROJECT_BINARY_DIR}/xgrammar)

tandem_library(tandem_grammar SOURCES *.cpp LINKS tandem_text)
target_link_libraries(tandem_grammar PRIVATE xgrammar)

add_executable(tandem-bench-grammar bench/main.cpp)
target_link_libraries(tandem-bench-grammar PRIVATE tandem_grammar)
