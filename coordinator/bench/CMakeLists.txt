tandem_library(tandem_bench SOURCES *.cpp LINKS tandem_cluster tandem_text)
