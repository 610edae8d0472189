# Writes the definition of embedded_files() in coordinator/web/embedded.hpp.
# Run as: cmake -D output=FILE -D "entries=NAME=PATH;..." -P Embed.cmake
cmake_minimum_required(VERSION 3.25)

set(rows "")
foreach(entry IN LISTS entries)
  string(REGEX MATCH "^([^=]+)=(.+)$" entry "${entry}")
  set(name ${CMAKE_MATCH_1})
  file(READ ${CMAKE_MATCH_2} bytes HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
  string(APPEND rows "      {\"${name}\", \"${bytes}\"sv},\n")
endforeach()

file(WRITE ${output} "#include \"coordinator/web/embedded.hpp\"

std::span<const tandem::web::EmbeddedFile> tandem::web::embedded_files() {
  using namespace std::string_view_literals;
  static constexpr EmbeddedFile kFiles[] = {
${rows}  };
  return kFiles;
}
")
