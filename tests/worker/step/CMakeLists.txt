tandem_test(worker_test SOURCES *.cpp ../../coordinator/engine/scripted_worker.cpp LINKS tandem_worker tandem_engine)
