tandem_test(proto_test SOURCES *.cpp LINKS tandem_proto)
