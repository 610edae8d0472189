tandem_library(tandem_common SOURCES *.cpp model/*.cpp LINKS nlohmann_json::nlohmann_json spdlog::spdlog Threads::Threads)
