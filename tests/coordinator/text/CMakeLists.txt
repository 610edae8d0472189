tandem_test(text_test SOURCES *_test.cpp LINKS tandem_text)

add_executable(print_token_ids print_token_ids.cpp)
target_link_libraries(print_token_ids PRIVATE tandem_text)

tandem_fuzz(output_parser_fuzz SOURCES output_parser_fuzz.cpp LINKS tandem_text)
