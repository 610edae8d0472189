add_subdirectory(text)
add_subdirectory(api)
add_subdirectory(cli)
add_subdirectory(hub)
