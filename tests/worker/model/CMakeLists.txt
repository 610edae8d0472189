tandem_test(shard_test SOURCES *.cpp LINKS tandem_worker)
