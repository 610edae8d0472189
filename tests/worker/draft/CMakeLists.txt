add_executable(run_dflash run_dflash.cpp)
target_link_libraries(run_dflash PRIVATE tandem_worker)
