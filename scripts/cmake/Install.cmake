# `cmake --install` and CPack. An installed tree can be moved: the programs find their libraries in ../lib/tandem.
# The component `programs` is all that a host needs if it has cuBLAS. `cuda_libraries` adds cuBLAS and NCCL.

# CMake pads a run path that it will rewrite with an empty entry, which makes the loader search the current folder. So
# it is given nothing to rewrite, and Bundle.cmake sets the installed programs' run path.
set_target_properties(tandem tandem-worker PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "${CMAKE_BUILD_RPATH}"
                                                      INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS tandem tandem-worker DESTINATION bin COMPONENT programs)
install(FILES README.md LICENSE DESTINATION share/tandem COMPONENT programs)
install(DIRECTORY docs deploy DESTINATION share/tandem COMPONENT programs)

# Of the code that is compiled into the programs.
install(FILES coordinator/web/NOTICE DESTINATION share/tandem/licenses/panel COMPONENT programs)

find_program(PATCHELF patchelf)
install(CODE "set(patchelf [[${PATCHELF}]])
              set(toolchain [[${CMAKE_PREFIX_PATH}]])
              include([[${CMAKE_CURRENT_LIST_DIR}/Bundle.cmake]])" ALL_COMPONENTS)
install(CODE "bundle_libraries_of([[$<TARGET_FILE:tandem>]] [[$<TARGET_FILE:tandem-worker>]])" COMPONENT programs)

set(CPACK_COMPONENTS_ALL programs)
if(TANDEM_CUDA)
  foreach(soname libcublas.so.12 libcublasLt.so.12 libnccl.so.2)
    find_library(${soname}_FILE ${soname} HINTS ${CUDAToolkit_LIBRARY_DIR})
    install(CODE "bundle_library([[${${soname}_FILE}]])" COMPONENT cuda_libraries)
  endforeach()
  list(APPEND CPACK_COMPONENTS_ALL cuda_libraries)
endif()

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME tandem-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_ARCHIVE_COMPONENT_INSTALL ON)
set(CPACK_COMPONENTS_GROUPING ALL_COMPONENTS_IN_ONE)
set(CPACK_COMPONENT_INCLUDE_TOPLEVEL_DIRECTORY ON)
set(CPACK_SOURCE_GENERATOR "")
include(CPack)
