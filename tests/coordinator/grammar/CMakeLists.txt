tandem_test(grammar_test SOURCES *_test.cpp LINKS tandem_grammar)
