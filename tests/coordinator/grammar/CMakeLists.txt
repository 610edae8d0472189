tandem_test(grammar_test SOURCES *_test.cpp LINKS tandem_grammar)

add_executable(try_schemas try_schemas.cpp)
target_link_libraries(try_schemas PRIVATE tandem_grammar)

tandem_fuzz(schema_fuzz SOURCES schema_fuzz.cpp LINKS tandem_grammar RUNS 1000)
