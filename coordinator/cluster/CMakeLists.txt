tandem_library(tandem_cluster SOURCES *.cpp LINKS tandem_plan tandem_proto)
