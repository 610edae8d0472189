tandem_test(http_test SOURCES *.cpp LINKS tandem_metrics)
