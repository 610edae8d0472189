tandem_test(model_test SOURCES *.cpp LINKS tandem_common)
