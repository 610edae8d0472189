tandem_library(tandem_agents SOURCES *.cpp LINKS tandem_common)
