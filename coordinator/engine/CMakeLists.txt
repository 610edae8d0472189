tandem_library(tandem_engine SOURCES *.cpp */*.cpp LINKS tandem_cluster tandem_metrics tandem_text)
