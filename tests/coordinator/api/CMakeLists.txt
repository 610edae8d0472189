tandem_test(api_test SOURCES *.cpp LINKS tandem_api)
