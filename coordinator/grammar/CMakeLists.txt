tandem_library(tandem_grammar SOURCES *.cpp cursor/*.cpp regex/*.cpp schema/*.cpp LINKS tandem_text)
target_include_directories(tandem_grammar SYSTEM PRIVATE ${UTF8PROC_INCLUDE_DIR})

add_executable(tandem-bench-grammar bench/main.cpp)
target_link_libraries(tandem-bench-grammar PRIVATE tandem_engine tandem_grammar)
