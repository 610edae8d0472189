tandem_library(tandem_proto SOURCES *.cpp LINKS tandem_common cppzmq)
