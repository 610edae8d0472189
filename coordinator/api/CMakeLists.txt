tandem_library(tandem_api SOURCES *.cpp */*.cpp LINKS tandem_grammar tandem_media tandem_metrics tandem_text)
set_source_files_properties(status_routes.cpp PROPERTIES COMPILE_DEFINITIONS TANDEM_VERSION="${PROJECT_VERSION}")
