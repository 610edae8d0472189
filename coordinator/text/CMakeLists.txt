tandem_library(tandem_text SOURCES *.cpp LINKS tandem_common ${PCRE2_LIBRARY} ${UTF8PROC_LIBRARY})
target_include_directories(tandem_text SYSTEM PRIVATE ${PCRE2_INCLUDE_DIR} ${UTF8PROC_INCLUDE_DIR})

add_executable(tandem-bench-tokenizer bench/main.cpp)
target_link_libraries(tandem-bench-tokenizer PRIVATE tandem_text)
