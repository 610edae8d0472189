add_subdirectory(cpu)

add_library(tandem_kernels INTERFACE)
target_link_libraries(tandem_kernels INTERFACE tandem_kernels_cpu)

if(TANDEM_CUDA)
  tandem_library(tandem_kernels_cuda SOURCES cuda/*.cpp cuda/*.cu LINKS tandem_common CUDA::cudart_static ${CMAKE_DL_LIBS})
  target_include_directories(tandem_kernels_cuda SYSTEM PRIVATE ${CUBLAS_INCLUDE_DIR})
  target_compile_definitions(tandem_kernels_cuda PUBLIC TANDEM_CUDA)
  target_link_libraries(tandem_kernels INTERFACE tandem_kernels_cuda)
  add_subdirectory(bench)
endif()
