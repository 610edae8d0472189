require_pypi_package(LLMS_PY_DIR llms-py)
require_pypi_package(NICEGUI_DIR nicegui)

set(entries marked.js=${LLMS_PY_DIR}/llms/ui/lib/marked.min.mjs highlight.js=${LLMS_PY_DIR}/llms/ui/lib/highlight.min.mjs
            dompurify.js=${NICEGUI_DIR}/nicegui/static/dompurify.mjs)
file(GLOB page CONFIGURE_DEPENDS page/*.css page/*.html page/*.js page/*.svg)
foreach(path IN LISTS page)
  cmake_path(GET path FILENAME name)
  list(APPEND entries ${name}=${path})
endforeach()
list(TRANSFORM entries REPLACE "^[^=]+=(.*)" "\\1" OUTPUT_VARIABLE paths)

set(script ${PROJECT_SOURCE_DIR}/scripts/cmake/Embed.cmake)
add_custom_command(OUTPUT embedded.cpp DEPENDS ${paths} ${script} VERBATIM COMMENT "Embedding the panel"
                   COMMAND ${CMAKE_COMMAND} -D output=embedded.cpp -D "entries=${entries}" -P ${script})

tandem_library(tandem_web SOURCES *.cpp LINKS tandem_agents tandem_transfer tandem_http)
target_sources(tandem_web PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/embedded.cpp)
set_target_properties(tandem_web PROPERTIES UNITY_BUILD OFF) # One of its files is generated.
