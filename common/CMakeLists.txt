tandem_library(tandem_common SOURCES *.cpp model/*.cpp model/*/*.cpp LINKS nlohmann_json::nlohmann_json spdlog::spdlog Threads::Threads)
add_subdirectory(http)
add_subdirectory(metrics)
set_source_files_properties(model/blocks.cpp model/codes.cpp model/planes.cpp model/quantize.cpp PROPERTIES COMPILE_OPTIONS -O3)
