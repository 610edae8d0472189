file(GLOB sources CONFIGURE_DEPENDS *.cpp *.cu)
add_executable(tandem-bench-ops ${sources})
target_link_libraries(tandem-bench-ops PRIVATE tandem_kernels_cuda CLI11::CLI11)
tandem_enable_warnings(tandem-bench-ops)
