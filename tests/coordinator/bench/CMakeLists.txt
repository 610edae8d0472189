tandem_test(bench_test SOURCES *.cpp LINKS tandem_bench)
