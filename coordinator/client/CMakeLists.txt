tandem_library(tandem_client SOURCES *.cpp LINKS tandem_agents tandem_transfer)
