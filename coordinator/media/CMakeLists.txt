tandem_library(tandem_media SOURCES *.cpp
               LINKS tandem_text tandem_transfer ${GIF_LIBRARY} ${JPEG_LIBRARY} ${PNG_LIBRARY} ${WEBP_LIBRARY}
                     ${WEBPDEMUX_LIBRARY})
target_include_directories(tandem_media SYSTEM PRIVATE ${GIF_INCLUDE_DIR} ${JPEG_INCLUDE_DIR} ${PNG_INCLUDE_DIR}
                                                       ${WEBP_INCLUDE_DIR} ${XXHASH_INCLUDE_DIR})
set_source_files_properties(base64.cpp image.cpp reader.cpp resize.cpp PROPERTIES COMPILE_OPTIONS -O3)

add_executable(tandem-bench-picture bench/main.cpp)
target_link_libraries(tandem-bench-picture PRIVATE tandem_media)
