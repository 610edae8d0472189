# The test is linked with it, so dlopen() finds it in place of the driver's.
add_library(fake_nvml SHARED fake_nvml.cpp)
set_target_properties(fake_nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1)

tandem_test(card_monitor_test SOURCES *_test.cpp LINKS tandem_worker fake_nvml)
