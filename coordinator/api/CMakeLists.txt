tandem_library(tandem_api SOURCES *.cpp */*.cpp LINKS tandem_grammar tandem_media tandem_metrics tandem_text)
target_include_directories(tandem_api SYSTEM PRIVATE ${BEAST_INCLUDE_DIR} ${XXHASH_INCLUDE_DIR})
set_source_files_properties(status_routes.cpp PROPERTIES COMPILE_DEFINITIONS TANDEM_VERSION="${PROJECT_VERSION}")
