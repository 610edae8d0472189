tandem_library(tandem_fuzz_driver SOURCES *.cpp)
