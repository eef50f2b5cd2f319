# Cargo keeps its work in the user's cache, where every checkout shares it, so the library is copied.
# It judges by times and relative paths, and would take another checkout's library for this one's.
string(MD5 checkout "${PROJECT_SOURCE_DIR}")
set(text_library "${CMAKE_CURRENT_BINARY_DIR}/libtraind_text.a")
file(GLOB_RECURSE rust_sources CONFIGURE_DEPENDS text_ffi/Cargo.* text_ffi/src/*.rs)
add_custom_command(OUTPUT "${text_library}"
  COMMAND "${TRAIND_TOOLCHAIN}/bin/cargo" rustc --release --locked --quiet -- "-Cmetadata=${checkout}"
  COMMAND "${CMAKE_COMMAND}" -E copy "$ENV{CARGO_TARGET_DIR}/release/libtraind_text.a" "${text_library}"
  DEPENDS ${rust_sources}
  WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}/text_ffi"
  COMMENT "Building the tokenizer and template library"
  VERBATIM)
add_custom_target(traind_text DEPENDS "${text_library}")

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *.cc)
list(REMOVE_ITEM sources template_program/main.cc)
traind_library(traind_data SOURCES ${sources}
  PUBLIC traind_plan traind_proto
  PRIVATE nlohmann_json::nlohmann_json re2::re2 "${text_library}" ${CMAKE_DL_LIBS})
add_dependencies(traind_data traind_text)

# The process that a chat template runs in. Whatever renders one needs it.
traind_program(traind-template SOURCES template_program/main.cc
  PRIVATE "${text_library}" Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(traind-template PRIVATE -Wl,--gc-sections)
add_dependencies(traind-template traind_text)
add_dependencies(traind_data traind-template)
