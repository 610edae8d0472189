tandem_test(hub_test SOURCES *.cpp LINKS tandem_hub)
