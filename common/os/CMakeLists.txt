tandem_library(tandem_os SOURCES *.cpp LINKS spdlog::spdlog ${CMAKE_DL_LIBS})
