tandem_library(tandem_bench SOURCES *.cpp LINKS tandem_engine)
