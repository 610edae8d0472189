tandem_test(perplexity_test SOURCES *_test.cpp LINKS tandem_perplexity)
tandem_fuzz(saved_run_fuzz SOURCES saved_run_fuzz.cpp LINKS tandem_perplexity model_fuzzing)
