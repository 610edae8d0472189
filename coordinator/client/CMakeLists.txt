tandem_library(tandem_client SOURCES *.cpp LINKS tandem_common CURL::libcurl nlohmann_json::nlohmann_json)
