set(backends tandem_kernels_cpu)
if(TARGET tandem_kernels)
  set(backends tandem_kernels)
endif()
tandem_test(kernels_test SOURCES *.cpp support/*.cpp LINKS ${backends})
target_compile_options(kernels_test PRIVATE -O2)  # The oracles take most of the time.
set_tests_properties(kernels_test PROPERTIES ENVIRONMENT TANDEM_TEST_BACKEND=cpu)

foreach(backend cuda volta)
  add_test(NAME kernels_test_${backend} COMMAND kernels_test)
  set_tests_properties(kernels_test_${backend} PROPERTIES ENVIRONMENT TANDEM_TEST_BACKEND=${backend}
                       SKIP_RETURN_CODE 77 TIMEOUT 900)
endforeach()
