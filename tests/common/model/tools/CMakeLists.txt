# For tests/e2e/test_gguf_types.py.
add_executable(decode_blocks decode_blocks.cpp)
target_link_libraries(decode_blocks PRIVATE tandem_common)
