set(TANDEM_SANITIZE "" CACHE STRING "address (with UndefinedBehaviorSanitizer), thread, or empty for none")

if(TANDEM_SANITIZE STREQUAL "address")
  set(sanitizer_options -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
elseif(TANDEM_SANITIZE STREQUAL "thread")
  set(sanitizer_options -fsanitize=thread -Wno-tsan)  # Asio has fences, which ThreadSanitizer does not follow.
elseif(TANDEM_SANITIZE)
  message(FATAL_ERROR "TANDEM_SANITIZE must be address, thread or empty, not '${TANDEM_SANITIZE}'.")
else()
  return()
endif()

add_compile_options(${sanitizer_options} -g1 -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS)
add_link_options(${sanitizer_options})
