include_guard(GLOBAL)

# Lets the target's sources write #include "NAME.inc" for a text file, as a string literal.
function(traind_embed target)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/embedded")
  foreach(file IN LISTS ARGN)
    cmake_path(GET file FILENAME name)
    file(READ "${file}" text)
    file(CONFIGURE OUTPUT "${folder}/${name}.inc" CONTENT "R\"embedded(@text@)embedded\"\n" @ONLY)
  endforeach()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  target_include_directories(${target} PRIVATE "${folder}")
endfunction()
