tandem_test(cli_test SOURCES *.cpp LINKS tandem_cli)
# Away from the user's own config file.
set_tests_properties(cli_test PROPERTIES ENVIRONMENT XDG_CONFIG_HOME=${CMAKE_CURRENT_BINARY_DIR})
