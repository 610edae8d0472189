tandem_library(tandem_http SOURCES *.cpp LINKS tandem_common)
target_include_directories(tandem_http SYSTEM PRIVATE ${BEAST_INCLUDE_DIR})
