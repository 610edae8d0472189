tandem_library(tandem_perplexity SOURCES *.cpp LINKS tandem_cluster)
