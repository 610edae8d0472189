tandem_test(engine_test SOURCES *.cpp LINKS tandem_engine)
