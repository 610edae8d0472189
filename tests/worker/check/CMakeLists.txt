tandem_test(self_check_test SOURCES *.cpp LINKS tandem_worker)
