tandem_library(tandem_bench SOURCES *.cpp LINKS tandem_engine)

add_executable(tandem-bench-drafts drafts/main.cpp)
target_link_libraries(tandem-bench-drafts PRIVATE tandem_engine)
