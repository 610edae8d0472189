tandem_test(media_test SOURCES *_test.cpp LINKS tandem_media)
tandem_fuzz(picture_fuzz SOURCES picture_fuzz.cpp LINKS tandem_media)

add_executable(print_scenes print_scenes.cpp)
target_link_libraries(print_scenes PRIVATE tandem_media)
