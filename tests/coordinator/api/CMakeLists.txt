tandem_test(api_test SOURCES *_test.cpp LINKS tandem_api)
tandem_fuzz(adapters_fuzz SOURCES adapters_fuzz.cpp LINKS tandem_api RUNS 1000)
