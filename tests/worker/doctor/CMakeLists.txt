tandem_test(doctor_test SOURCES *_test.cpp LINKS tandem_worker)
