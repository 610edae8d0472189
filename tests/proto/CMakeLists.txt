tandem_test(proto_test SOURCES *_test.cpp LINKS tandem_proto)
tandem_fuzz(decoder_fuzz SOURCES decoder_fuzz.cpp LINKS tandem_proto)
