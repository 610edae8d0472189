tandem_test(model_test SOURCES *_test.cpp LINKS tandem_common)

add_executable(print_tensors print_tensors.cpp)
target_link_libraries(print_tensors PRIVATE tandem_common)

add_library(model_fuzzing STATIC fuzzing.cpp)
target_link_libraries(model_fuzzing PUBLIC tandem_common)
foreach(reader gguf safetensors ninfer)
  tandem_fuzz(${reader}_fuzz SOURCES ${reader}_fuzz.cpp LINKS model_fuzzing)
endforeach()
