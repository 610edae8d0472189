tandem_library(tandem_api SOURCES *.cpp LINKS tandem_media tandem_metrics tandem_text)
