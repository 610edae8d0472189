tandem_test(model_test SOURCES *_test.cpp formats/*_test.cpp model/*_test.cpp quant/*_test.cpp LINKS tandem_common)

# The end-to-end tests compare what these two print with other projects' decoders.
add_executable(print_tensors formats/print_tensors.cpp)
target_link_libraries(print_tensors PRIVATE tandem_common)
add_executable(decode_blocks quant/decode_blocks.cpp)
target_link_libraries(decode_blocks PRIVATE tandem_common)

add_library(model_fuzzing STATIC formats/fuzzing.cpp)
target_link_libraries(model_fuzzing PUBLIC tandem_common)
foreach(reader dflash gguf safetensors ninfer)
  tandem_fuzz(${reader}_fuzz SOURCES formats/${reader}_fuzz.cpp LINKS model_fuzzing)
endforeach()
