tandem_library(tandem_api SOURCES *.cpp LINKS tandem_metrics tandem_text)
