tandem_library(tandem_engine SOURCES *.cpp prefix/*.cpp window/*.cpp LINKS tandem_cluster tandem_metrics tandem_text)
