tandem_library(tandem_plan SOURCES *.cpp LINKS tandem_common)
