add_executable(fake_worker fake_worker.cpp)
target_link_libraries(fake_worker PRIVATE tandem_proto)

tandem_test(cluster_test SOURCES *_test.cpp LINKS tandem_cluster)
target_compile_definitions(cluster_test PRIVATE FAKE_WORKER="$<TARGET_FILE:fake_worker>")
add_dependencies(cluster_test fake_worker)
