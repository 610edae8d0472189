tandem_library(tandem_http SOURCES connection.cpp content_encoding.cpp server.cpp web_pages.cpp wire.cpp
               LINKS tandem_common ${ZLIB_LIBRARY} ${ZSTD_LIBRARY})
target_include_directories(tandem_http SYSTEM PRIVATE ${BEAST_INCLUDE_DIR} ${ZLIB_INCLUDE_DIR} ${ZSTD_INCLUDE_DIR})

# Apart from the server, so that the worker does not load libcurl.
tandem_library(tandem_transfer SOURCES transfer.cpp LINKS tandem_common CURL::libcurl)
