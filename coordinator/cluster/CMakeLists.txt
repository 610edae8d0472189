tandem_library(tandem_cluster SOURCES *.cpp LINKS tandem_proto)
