tandem_library(tandem_common SOURCES *.cpp quant/*.cpp model/*.cpp formats/*.cpp formats/*/*.cpp
               LINKS tandem_os nlohmann_json::nlohmann_json spdlog::spdlog Threads::Threads)
add_subdirectory(http)
add_subdirectory(metrics)
add_subdirectory(os)
set_source_files_properties(quant/blocks.cpp quant/codes.cpp quant/factored_blocks.cpp quant/planes.cpp
                            quant/quantize.cpp PROPERTIES COMPILE_OPTIONS -O3)
