tandem_library(tandem_metrics SOURCES *.cpp LINKS tandem_http prometheus-cpp::core)
