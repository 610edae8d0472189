tandem_test(cli_test SOURCES *.cpp LINKS tandem_cli)
