tandem_test(device_test SOURCES *.cpp LINKS tandem_worker)
set_tests_properties(device_test PROPERTIES ENVIRONMENT TANDEM_TEST_BACKEND=cpu)

add_test(NAME device_test_cuda COMMAND device_test)
set_tests_properties(device_test_cuda PROPERTIES ENVIRONMENT TANDEM_TEST_BACKEND=cuda SKIP_RETURN_CODE 77 TIMEOUT 900)
