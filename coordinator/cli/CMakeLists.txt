tandem_library(tandem_cli SOURCES */*.cpp
               LINKS tandem_api tandem_bench tandem_cluster tandem_engine tandem_hub tandem_perplexity CLI11::CLI11)
target_link_libraries(tandem_cli PUBLIC tandem_client tandem_web ${EDIT_LIBRARY})
target_include_directories(tandem_cli SYSTEM PRIVATE ${EDIT_INCLUDE_DIR} ${TOML_INCLUDE_DIR})
target_compile_definitions(tandem_cli PRIVATE TANDEM_VERSION="${PROJECT_VERSION}")

add_executable(tandem main.cpp)
target_link_libraries(tandem PRIVATE tandem_cli)
tandem_enable_warnings(tandem)
